#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "autokernel/edit/change.hpp"

// Questions about single lines, and the ways in which copying damages them.
namespace autokernel::edit {

using Words = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view text, Words prefixes);
bool contains_any(std::string_view text, Words parts);
/// Removes `prefix` from `text` if it is there.
bool consume(std::string_view& text, std::string_view prefix);
bool is_blank(std::string_view line);
bool is_digit(char byte);
std::string_view indentation(std::string_view line);
std::string join_lines(LineSpan lines);

/// Short and printable, between backticks.
std::string quote(std::string_view text);

/// Without white space, and with ASCII for typographic dashes and quotes.
std::string loose_form(std::string_view line);

/// The text after a prefix such as "12: " or "12 | ", if there is one.
std::optional<std::string_view> after_line_number(std::string_view line);
bool all_have_line_numbers(LineSpan lines);

std::string unescape_html(std::string_view text);

/// Whether the line stands in for code, as "// ... rest unchanged" does.
bool is_placeholder(std::string_view line);

}  // namespace autokernel::edit
