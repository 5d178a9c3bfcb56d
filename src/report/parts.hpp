#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/store/figures.hpp"

// The pieces of the page. Each returns HTML.
namespace autokernel::report {

/// Any text as itself, inside an element or a quoted attribute.
std::string escaped(std::string_view text);

/// escaped, on one line of at most `limit_bytes`.
std::string escaped_line(std::string_view text, std::size_t limit_bytes = 2000);

/// Such as "1.052×" or "214×".
std::string factor(double value);

/// All that comes before a page's heading.
std::string page_start(const std::string& title);

/// A large figure over what it means, for `tiles` to set in a row.
std::string tile(const std::string& value, const std::string& meaning, bool is_a_loss = false);
/// These two are empty if their figure is unknown.
std::string headroom_tile(std::optional<double> headroom);
std::string cost_tile(const Usage& usage);
std::string tiles(const std::string& html);

/// Empty if `html` is.
std::string section(std::string_view title, const std::string& html);

/// For a share from 0 to 1.
std::string bar(double share);

/// The style sheet's class for a status: kept, slower, failed or plain.
std::string_view tone(Status status);

/// The kept experiments, the largest speed-up first.
std::vector<const Experiment*> kept_by_gain(const Run& run);

/// The score over the experiments.
std::string score_chart(const Run& run);

/// Every experiment with its reason and diff.
std::string attempt_list(const Run& run);

}  // namespace autokernel::report
