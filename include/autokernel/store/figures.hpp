#pragma once

#include <string>

#include "autokernel/store/run.hpp"

// A run's figures in the words that the terminal, the prompt and the report share.
namespace autokernel {

std::string describe_duration(double seconds);
std::string describe_machine(const Machine& machine);
std::string describe_target(const std::string& name, const Parameters& parameters);

/// Such as "3 experiments".
std::string describe_count(std::size_t count, const std::string& noun);

/// Such as "$1.23". Empty if it is unknown.
std::string describe_cost(const Usage& usage);

/// Empty if nothing was reported.
std::string describe_usage(const Usage& usage);

/// TFLOP/s for a size that is bound by arithmetic, else GB/s, with the unit.
std::string describe_rate(const SizeTiming& timing);

/// describe_rate, and the share of the card's limit where that was measured.
std::string throughput(const SizeTiming& timing);

}  // namespace autokernel
