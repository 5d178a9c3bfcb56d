#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace autokernel {

/// A value in a JSON file that a person wrote. It knows where it stands, so that whatever is wrong
/// with it throws an Error that names the file, the field and the fix.
class JsonField {
 public:
  /// The whole file. It may have comments, but no key twice in one object.
  JsonField(const std::string& text, std::string file);

  /// The last key on the way here.
  const std::string& key() const { return key_; }

  /// Refuses any other key, and suggests the nearest.
  void allow_only(const std::vector<std::string>& keys) const;

  std::optional<JsonField> find(const std::string& key) const;

  /// `example` is JSON that the message offers if the key is missing.
  JsonField at(const std::string& key, const std::string& example) const;

  /// In the file's order.
  std::vector<JsonField> members(std::size_t least, std::size_t most) const;
  std::vector<JsonField> elements(std::size_t least, std::size_t most) const;

  std::string dump() const;  ///< As JSON.
  bool is_text() const;
  std::string text() const;  ///< Not blank, and made one printable line.
  bool flag() const;
  double number() const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;

  /// `predicate` follows the field's name: "is 3. Use 4."
  [[noreturn]] void refuse(const std::string& predicate) const;

 private:
  JsonField child(const nlohmann::ordered_json& value, const std::string& step) const;
  JsonField member(const std::string& key) const;
  void expect(bool is_right_kind, const char* kind) const;
  void expect_count(std::size_t least, std::size_t most) const;

  std::shared_ptr<const nlohmann::ordered_json> value_;
  std::string file_;
  std::string path_;
  std::string key_;
};

/// What to write instead of `word`: the nearest of `known` if one is near, else all of them.
std::string suggest_one_of(const std::string& word, const std::vector<std::string>& known);

}  // namespace autokernel
