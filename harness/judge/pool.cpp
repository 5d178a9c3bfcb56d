#include "autokernel/judge/pool.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <utility>

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

constexpr Seconds kRestAfterFailure{60};
constexpr int kTriesToReach = 32;

bool is_outage(const Error& error) {
  return dynamic_cast<const Unreachable*>(&error) != nullptr;
}

}  // namespace

JudgePool::JudgePool(std::vector<Worker> workers, Notice notice, Seconds first_pause,
                     const JudgePool* sibling)
    : workers_(std::move(workers)),
      cards_(sibling != nullptr ? sibling->cards_ : std::make_shared<Cards>()),
      notice_(std::move(notice)),
      first_pause_(first_pause) {
  while (cards_->seats.size() < workers_.size()) cards_->seats.push_back({cards_->seats.size()});
}

Verdict JudgePool::compile(const SourceTree& candidate, const SourceTree& parent,
                           const std::vector<SourceTree>& upcoming) {
  Judge& judge = *workers_[compiles_++ % workers_.size()].judge;
  try {
    // Several judges compile side by side anyway.
    if (size() == 1 && !upcoming.empty()) judge.prepare(upcoming);
    return judge.compile(candidate, parent);
  } catch (const Error&) {
    return {};
  }
}

Inspection JudgePool::inspect(const SourceTree& kernel, bool disassembles) {
  return workers_[compiles_++ % workers_.size()].judge->inspect(kernel, disassembles);
}

void JudgePool::ask(const Call& call, std::optional<int> most_tries) {
  int faults = 0;
  int outages_in_a_row = 0;
  for (int tries = 1;; ++tries) {
    try {
      return ask_each(call);
    } catch (const Error& error) {
      throw_if_stopped();
      faults += is_outage(error) ? 0 : 1;
      outages_in_a_row = is_outage(error) ? outages_in_a_row + 1 : 0;
      if (faults > kFaults || outages_in_a_row == kTriesToReach || tries == most_tries) throw;
      const Seconds pause = first_pause_ * std::pow(4, std::min(tries, kFaults - 1) - 1);
      notice_(fmt::format("The harness failed and will try again in {:g} s: {}", pause.count(),
                          error.what()));
      sleep_unless_stopped(pause);
    }
  }
}

void JudgePool::ask_each(const Call& call) {
  std::vector<Seat*> tried;
  std::exception_ptr outage;
  for (Seat* seat = borrow(tried);;) {
    try {
      call(*workers_[seat->worker].judge);
      return give_back(*seat, false);
    } catch (const Error& error) {
      give_back(*seat, true);
      tried.push_back(seat);
      if (is_outage(error)) outage = std::current_exception();
      seat = borrow(tried);
      if (seat == nullptr) std::rethrow_exception(outage ? outage : std::current_exception());
      notice_(fmt::format("{} failed, so {} takes over: {}", workers_[tried.back()->worker].name,
                          workers_[seat->worker].name, error.what()));
    } catch (...) {
      give_back(*seat, false);
      throw;
    }
  }
}

JudgePool::Seat* JudgePool::borrow(const std::vector<Seat*>& tried) {
  const auto is_resting = [](const Seat& seat) {
    return seat.since_failure && seat.since_failure->elapsed() < kRestAfterFailure;
  };
  // A stop ends the calls that hold the seats, and so this wait too.
  for (std::unique_lock lock(cards_->mutex);; cards_->freed.wait(lock)) {
    throw_if_stopped();
    const bool are_all_resting = std::ranges::all_of(cards_->seats, is_resting);
    bool is_one_left = false;
    for (Seat& seat : cards_->seats) {
      if (std::ranges::count(tried, &seat) > 0 || (is_resting(seat) && !are_all_resting)) continue;
      if (!std::exchange(seat.is_busy, true)) return &seat;
      is_one_left = true;
    }
    if (!is_one_left) return nullptr;
  }
}

void JudgePool::give_back(Seat& seat, bool has_failed) {
  const std::lock_guard lock(cards_->mutex);
  seat.is_busy = false;
  seat.since_failure = has_failed ? std::optional(Stopwatch()) : std::nullopt;
  cards_->freed.notify_all();
}

}  // namespace autokernel
