#include "flag_values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <sstream>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  text = trim(text);
  Number number{};
  const char* end = text.end();
  const auto result = std::from_chars(text.begin(), end, number);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(number)) return std::nullopt;
  return number;
}

}  // namespace

int parse_count(std::string_view flag, std::string_view text, int least) {
  constexpr int kMost = 1'000'000'000;
  const auto count = whole_text_as<int>(text);
  if (count && *count >= least && *count <= kMost) return *count;
  throw Error("{} takes a whole number from {} to {}, not '{}'.", flag, least, kMost, text);
}

double parse_amount(std::string_view flag, std::string_view text) {
  if (const auto amount = whole_text_as<double>(text); amount && *amount > 0) return *amount;
  throw Error("{} takes a number above 0 with no unit, such as 2.5, not '{}'.", flag, text);
}

int parse_capability(std::string_view text) {
  std::string_view digits = trim(text);
  if (digits.starts_with("sm")) digits.remove_prefix(digits.starts_with("sm_") ? 3 : 2);
  if (digits.ends_with('a')) digits.remove_suffix(1);
  const auto capability = whole_text_as<int>(replace_all(digits, ".", ""));
  if (capability && *capability >= 80 && *capability <= 199) return *capability;
  throw Error("--capability takes a compute capability from 8.0 on, such as 90 or 8.6, not '{}'.",
              text);
}

std::vector<DeviceId> parse_devices(std::string_view text) {
  std::vector<DeviceId> devices;
  for (const std::string& item : split_lines(replace_all(text, ",", "\n") + '\n')) {
    if (trim(item).empty()) {
      throw Error("--device {} has a gap. Write a list as 0,1,2,3.", single_line(text));
    }
    const DeviceId device = parse_device(std::string(trim(item)));
    if (!devices.empty() && device.is_cpu() != devices.front().is_cpu()) {
      throw Error("--device {} mixes GPUs and the CPU. Keep one kind.", single_line(text));
    }
    if (!device.is_cpu() && std::ranges::count(devices, device.index, &DeviceId::index) != 0) {
      throw Error("--device names GPU {} twice. A GPU does one job at a time.", device.index);
    }
    devices.push_back(device);
  }
  return devices;
}

void parse_parameter(std::string_view text, Parameters& parameters) {
  const std::size_t equals = text.find('=');
  const std::string name(trim(text.substr(0, equals)));
  const auto value = whole_text_as<std::int64_t>(text.substr(equals + 1));
  if (equals == std::string_view::npos || name.empty() || !value) {
    throw Error("--set takes name=value with a whole number, such as head_dim=64, not '{}'.", text);
  }
  if (parameters.try_emplace(name, *value).first->second != *value) {
    throw Error("--set gives {} two values. Keep one.", name);
  }
}

AccuracyBudget parse_tolerance(const std::string& text) {
  AccuracyBudget budget;
  std::map<std::string, double*> unset = {{"rtol", &budget.rtol}, {"atol", &budget.atol}};
  std::istringstream parts(text);
  for (std::string part; std::getline(parts, part, ',');) {
    const std::size_t sign = std::min(part.find('='), part.size());
    const auto field = unset.extract(std::string(trim(part.substr(0, sign))));
    const auto value = parse_amount(trim(part.substr(std::min(sign + 1, part.size()))));
    if (!field || !value) {
      throw Error("--tolerance takes numbers such as rtol=0.02,atol=0.002, not '{}'.",
                  single_line(text));
    }
    *field.mapped() = *value;
  }
  if (budget.rtol >= 1) throw Error("--tolerance's rtol must be under 1: 0.02 means 2%.");
  if (budget == AccuracyBudget{})
    throw Error("--tolerance allows nothing. Raise it or leave it out.");
  return budget;
}

}  // namespace autokernel
