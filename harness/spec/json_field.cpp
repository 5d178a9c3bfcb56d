#include "autokernel/spec/json_field.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// The order of keys can matter: that of a target's size fields is their layout on the device.
using OrderedJson = nlohmann::ordered_json;

std::string short_line(std::string_view text) {
  return shorten(single_line(text), 200);
}

/// Letters to add, drop or change, whatever their case.
std::size_t edit_distance(const std::string& from, const std::string& to) {
  const auto folded = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (folded(letter) != folded(to[i - 1]) ? 1 : 0);
      diagonal = row[i];
      row[i] = std::min({changed, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

OrderedJson parse_without_repeats(const std::string& text, const std::string& file) {
  constexpr int kDeepest = 16;
  std::vector<std::set<std::string>> open_objects;
  const auto on_event = [&](int depth, OrderedJson::parse_event_t event, const OrderedJson& value) {
    using Event = OrderedJson::parse_event_t;
    if (depth > kDeepest) throw Error("{} nests over {} deep. Check its brackets.", file, kDeepest);
    if (event == Event::object_start) open_objects.emplace_back();
    if (event == Event::object_end) open_objects.pop_back();
    if (event == Event::key && !open_objects.back().insert(value.get<std::string>()).second) {
      throw Error("{} has the key \"{}\" twice in one object. Remove one.", file,
                  short_line(value.get<std::string>()));
    }
    return true;
  };
  try {
    return OrderedJson::parse(text, on_event, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const OrderedJson::exception& error) {
    const std::string_view message = error.what();
    throw Error(
        "{} is not JSON: {}. Look there for a missing or extra comma, bracket or straight quote.",
        file, short_line(message.substr(message.find("] ") + 2)));
  }
}

}  // namespace

JsonField::JsonField(const std::string& text, std::string file)
    : value_(std::make_shared<OrderedJson>(parse_without_repeats(text, file))),
      file_(std::move(file)) {}

void JsonField::allow_only(const std::vector<std::string>& keys) const {
  for (const JsonField& field : members(0, SIZE_MAX)) {
    if (std::ranges::count(keys, field.key()) != 0) continue;
    field.refuse("is an unknown key. " + suggest_one_of(field.key(), keys));
  }
}

std::optional<JsonField> JsonField::find(const std::string& key) const {
  expect(value_->is_object(), "an object in { }");
  return value_->contains(key) ? std::optional(member(key)) : std::nullopt;
}

JsonField JsonField::at(const std::string& key, const std::string& example) const {
  if (std::optional<JsonField> found = find(key)) return *found;
  refuse(fmt::format("has no \"{0}\". Add one, such as \"{0}\": {1}.", key, example));
}

std::vector<JsonField> JsonField::members(std::size_t least, std::size_t most) const {
  expect(value_->is_object(), "an object in { }");
  expect_count(least, most);
  std::vector<JsonField> fields;
  for (const auto& item : value_->items()) fields.push_back(member(item.key()));
  return fields;
}

std::vector<JsonField> JsonField::elements(std::size_t least, std::size_t most) const {
  expect(value_->is_array(), "a list in [ ]");
  expect_count(least, most);
  std::vector<JsonField> fields;
  for (const OrderedJson& value : *value_) {
    fields.push_back(child(value, fmt::format("[{}]", fields.size())));
  }
  return fields;
}

std::string JsonField::dump() const {
  return value_->dump();
}

bool JsonField::is_text() const {
  return value_->is_string();
}

std::string JsonField::text() const {
  expect(is_text(), "text in quotes");
  std::string line(trim(single_line(value_->get<std::string>())));
  if (line.empty()) refuse("is empty. Fill it in.");
  return line;
}

bool JsonField::flag() const {
  expect(value_->is_boolean(), "true or false, without quotes");
  return value_->get<bool>();
}

double JsonField::number() const {
  expect(value_->is_number(), "a number, without quotes");
  return value_->get<double>();
}

std::int64_t JsonField::integer(std::int64_t least, std::int64_t most) const {
  const double value = number();
  if (value != std::floor(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most)) {
    refuse(fmt::format("is {}. Use a whole number from {} to {}.", value_->dump(), least, most));
  }
  return value_->get<std::int64_t>();
}

void JsonField::refuse(const std::string& predicate) const {
  throw Error("{}{} {}", file_, path_.empty() ? "" : ": " + path_, predicate);
}

JsonField JsonField::child(const OrderedJson& value, const std::string& step) const {
  JsonField field = *this;
  field.value_ = {value_, &value};
  field.path_ += step;
  return field;
}

JsonField JsonField::member(const std::string& key) const {
  JsonField field = child(value_->at(key), (path_.empty() ? "" : ".") + short_line(key));
  field.key_ = key;
  return field;
}

void JsonField::expect(bool is_right_kind, const char* kind) const {
  if (is_right_kind) return;
  refuse(fmt::format("is {}. Make it {}.", shorten(printable(value_->dump()), 40), kind));
}

void JsonField::expect_count(std::size_t least, std::size_t most) const {
  if (value_->size() >= least && value_->size() <= most) return;
  refuse(fmt::format("has {} entries. Give it {} to {}.", value_->size(), least, most));
}

std::string suggest_one_of(const std::string& word, const std::vector<std::string>& known) {
  if (known.empty()) return "Remove it.";
  const auto distance = [&word](const std::string& other) { return edit_distance(word, other); };
  const std::string nearest = std::ranges::min(known, {}, distance);
  return distance(nearest) <= std::min<std::size_t>(2, nearest.size() / 2)
             ? fmt::format("Did you mean \"{}\"?", nearest)
             : fmt::format("Use one of: {}.", fmt::join(known, ", "));
}

}  // namespace autokernel
