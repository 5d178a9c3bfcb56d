#include "autokernel/store/experiment.hpp"

#include <fmt/chrono.h>

#include <array>
#include <cmath>
#include <ctime>
#include <numeric>

namespace autokernel {
namespace {

template <typename T>
void add_if_known(std::optional<T>& sum, const std::optional<T>& term) {
  if (term) sum = sum.value_or(0) + *term;
}

}  // namespace

std::string_view to_string(Status status) {
  constexpr std::array<std::string_view, 14> kNames = {
      "baseline", "kept",          "not_faster",  "unconfirmed", "duplicate",
      "bad_edit", "compile_error", "violation",   "incorrect",   "crashed",
      "timeout",  "refused",       "model_error", "retracted"};
  static_assert(kNames.size() == static_cast<std::size_t>(Status::retracted) + 1);
  return kNames.at(static_cast<std::size_t>(status));
}

std::string_view to_string(Move move) {
  constexpr std::array<std::string_view, 5> kNames = {"improve", "fresh", "pursue", "follow_up",
                                                      "revisit"};
  static_assert(kNames.size() == static_cast<std::size_t>(Move::revisit) + 1);
  return kNames.at(static_cast<std::size_t>(move));
}

Status status_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::passed:
      return Status::kept;
    case Outcome::not_faster:
      return Status::not_faster;
    case Outcome::unconfirmed:
      return Status::unconfirmed;
    case Outcome::duplicate:
      return Status::duplicate;
    case Outcome::compile_error:
      return Status::compile_error;
    case Outcome::violation:
      return Status::violation;
    case Outcome::incorrect:
      return Status::incorrect;
    case Outcome::timeout:
      return Status::timeout;
    case Outcome::crashed:
      break;
  }
  return Status::crashed;
}

bool is_repairable(Status status) {
  return status == Status::bad_edit || status == Status::compile_error ||
         status == Status::violation || status == Status::incorrect || status == Status::crashed ||
         status == Status::timeout || status == Status::retracted;
}

Usage& Usage::operator+=(const Usage& other) {
  add_if_known(input_tokens, other.input_tokens);
  add_if_known(cache_read_tokens, other.cache_read_tokens);
  add_if_known(cache_write_tokens, other.cache_write_tokens);
  add_if_known(output_tokens, other.output_tokens);
  add_if_known(cost_usd, other.cost_usd);
  is_estimate = is_estimate || other.is_estimate;
  return *this;
}

std::optional<double> Experiment::speedup(std::size_t run_index) const {
  if (!verdict || run_index >= verdict->runs.size()) return std::nullopt;
  return verdict->runs[run_index].speedup;
}

const SizeTiming* Experiment::timing(std::string_view size_name) const {
  if (!verdict || verdict->runs.empty()) return nullptr;
  for (const SizeTiming& size : verdict->runs.back().sizes) {
    if (size.name == size_name && size.candidate_us) return &size;
  }
  return nullptr;
}

std::optional<double> size_speedup(const SizeTiming& timing) {
  const std::vector<double>& logs = timing.log_speedups;
  if (logs.empty()) return std::nullopt;
  return std::exp(std::accumulate(logs.begin(), logs.end(), 0.0) / logs.size());
}

std::string utc_now() {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
}

}  // namespace autokernel
