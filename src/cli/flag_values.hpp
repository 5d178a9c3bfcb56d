#pragma once

#include <string_view>
#include <vector>

#include "autokernel/core/machine.hpp"
#include "autokernel/spec/target.hpp"

// Each throws Error, naming the flag and the form that it takes.
namespace autokernel {

/// Decimal even with leading zeros, as in an experiment folder's name.
int parse_count(std::string_view flag, std::string_view text, int least = 0);

/// Finite and above zero.
double parse_amount(std::string_view flag, std::string_view text);

/// 90 for "90", "9.0" or "sm_90a".
int parse_capability(std::string_view text);

/// "0,1,2,3" or "cpu". Only cpu may be repeated, to rehearse with several workers.
std::vector<DeviceId> parse_devices(std::string_view text);

/// Adds name=value.
void parse_parameter(std::string_view text, Parameters& parameters);

/// Such as "rtol=0.02,atol=0.002". One that is left out is 0.
AccuracyBudget parse_tolerance(const std::string& text);

}  // namespace autokernel
