#include "autokernel/spec/scored_shapes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "autokernel/spec/target_shape.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kMostShapes = 64;

struct Shape {
  NamedSize size;
  std::string line;  ///< The same however it was typed.
};

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

class ShapeReader {
 public:
  /// `origin` starts each message.
  ShapeReader(const Target& target, const std::string& text, const std::string& origin)
      : target_(target), where_(fmt::format("{} {}", origin, shorten(single_line(text), 100))) {
    std::istringstream parts(text);
    for (std::string part; std::getline(parts, part, ',');) {
      if (!trim(part).empty()) read_part(part);
    }
  }

  Shape shape() const {
    if (fields_.empty()) throw Error("{} sets no size. Write it like {}.", where_, example());
    Shape shape{{.fields = target_.size_defaults, .weight = weight_.value_or(1)}};
    std::vector<std::string> parts;
    for (const auto& [field, value] : fields_) {
      shape.size.fields[field] = value;
      parts.push_back(fmt::format("{}={}", target_.size_fields[field], value));
    }
    if (const auto limit = broken_size_limit(target_, shape.size.fields)) {
      throw Error("{} is not a size of {}: {}. Change it.", where_, target_.name, *limit);
    }
    shape.size.name = replace_all(fmt::format("{}", fmt::join(parts, "_")), "=", "_");
    if (shape.size.weight != 1) parts.push_back(fmt::format("weight={}", shape.size.weight));
    shape.line = fmt::format("{}\n", fmt::join(parts, ","));
    return shape;
  }

 private:
  std::string example() const {
    return fmt::format("{}={}", target_.size_fields.front(), target_.size_defaults.front());
  }

  void read_part(std::string_view part) {
    const std::size_t sign = part.find('=');
    if (sign == std::string_view::npos) {
      throw Error("{} needs NAME=VALUE between its commas, like {}.", where_, example());
    }
    const std::string name(trim(part.substr(0, sign)));
    const std::string value(trim(part.substr(sign + 1)));
    const std::vector<std::string>& names = target_.size_fields;
    if (const auto field = std::ranges::find(names, name); field != names.end()) {
      const auto number = whole_text_as<std::int64_t>(value);
      if (!number) throw Error("{} needs a whole number for {}.", where_, name);
      if (!fields_.emplace(field - names.begin(), *number).second) refuse_repeat(name);
    } else if (name == "weight") {
      if (weight_) refuse_repeat(name);
      weight_ = whole_text_as<double>(value).value_or(0);
      if (!is_size_weight(*weight_))
        throw Error("{} needs {} for weight.", where_, kSizeWeightRule);
    } else if (target_.parameters.contains(name)) {
      throw Error("{} names a parameter, which is the same for all sizes. Use --set {}=VALUE.",
                  where_, name);
    } else {
      throw Error("{} names no size field of {}. {}", where_, target_.name,
                  suggest_one_of(name, names));
    }
  }

  [[noreturn]] void refuse_repeat(const std::string& name) const {
    throw Error("{} sets {} twice. Give each size as a shape of its own.", where_, name);
  }

  const Target& target_;
  std::string where_;
  std::map<std::size_t, std::int64_t> fields_;
  std::optional<double> weight_;
};

void replace_scored(SizeSet& sizes, const std::vector<NamedSize>& scored) {
  if (sizes.replaced.empty()) sizes.replaced = sizes.scored;
  sizes.scored = scored;
  std::erase_if(sizes.off_grid, [&](const NamedSize& size) {
    return std::ranges::count(scored, size.fields, &NamedSize::fields) != 0 ||
           std::ranges::count(scored, size.name, &NamedSize::name) != 0;
  });
}

void apply_shapes(Target& target, const std::vector<std::string>& shapes,
                  const std::string& origin) {
  if (shapes.size() > kMostShapes) {
    throw Error("{} gives {} sizes. Keep to {}.", origin, shapes.size(), kMostShapes);
  }
  std::vector<NamedSize> scored;
  std::string file;
  for (const std::string& text : shapes) {
    const Shape shape = ShapeReader(target, text, origin).shape();
    if (std::ranges::count(scored, shape.size.fields, &NamedSize::fields) != 0) {
      throw Error("{} gives the size {} twice. Give it once, with a weight.", origin,
                  shape.size.name);
    }
    scored.push_back(shape.size);
    file += shape.line;
  }
  if (scored.empty()) return;
  replace_scored(target.gpu_sizes, scored);
  replace_scored(target.cpu_sizes, scored);
  target.files[kShapesFile] = file;
}

}  // namespace

void set_shapes(Target& target, const std::vector<std::string>& shapes) {
  apply_shapes(target, shapes, "--shape");
}

void read_shapes_file(Target& target, const fs::path& folder) {
  const auto file = target.files.extract(kShapesFile);
  if (file.empty()) return;
  std::vector<std::string> lines = split_lines(file.mapped());
  std::erase_if(lines, [](const std::string& line) { return trim(line).empty(); });
  apply_shapes(target, lines, (folder / kShapesFile).string() + ':');
}

SourceTree operation_files(const Target& target) {
  SourceTree files = target.files;
  files.erase(kShapesFile);
  return files;
}

}  // namespace autokernel
