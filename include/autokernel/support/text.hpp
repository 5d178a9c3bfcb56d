#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace autokernel {

inline constexpr std::string_view kWhiteSpace = " \t\n\r\f\v";

/// Valid UTF-8 with LF line ends and no byte-order mark.
std::string normalize_text(std::string_view bytes);

/// Replaces every byte that is not part of valid UTF-8 with U+FFFD.
std::string valid_utf8(std::string_view bytes);

/// Safe to print: control characters other than line feed and tab become U+FFFD.
std::string printable(std::string_view text);

/// printable, with each run of white space turned into one space.
std::string single_line(std::string_view text);

/// At most `limit_bytes`, cut between characters and ending in "..." if anything was dropped.
std::string shorten(std::string_view text, std::size_t limit_bytes);

std::string_view trim(std::string_view text, std::string_view characters = kWhiteSpace);

/// Unset unless all of `text` is a finite number that is not negative.
std::optional<double> parse_amount(std::string_view text);

/// Of ASCII letters only.
std::string lower_case(std::string_view text);

/// Lines without their line feeds. A final line feed starts no further line.
std::vector<std::string> split_lines(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace autokernel
