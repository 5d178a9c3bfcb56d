#include "autokernel/plan/model_plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <regex>

#include "autokernel/spec/json_field.hpp"
#include "autokernel/spec/target_names.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// Raised only when an older reader would misread a plan.
constexpr int kPlanFormat = 1;
constexpr std::size_t kMostTargets = 64;
constexpr std::size_t kMostValues = 64;
constexpr std::size_t kPlanFileLimitBytes = 4 << 20;
constexpr std::int64_t kLargestValue = 1LL << 48;
/// Shares may have been rounded by hand.
constexpr double kLargestTotalShare = 1.02;

constexpr std::array<std::string_view, 3> kKindNames = {"gguf", "transformers", "python"};
constexpr std::array<std::string_view, 2> kBasisNames = {"time", "bytes"};

template <typename Enum, std::size_t kCount>
Enum parse_choice(const JsonField& field, const std::array<std::string_view, kCount>& names) {
  const auto named = std::ranges::find(names, field.text());
  if (named != names.end()) return static_cast<Enum>(named - names.begin());
  field.refuse("is unknown. " + suggest_one_of(field.text(), {names.begin(), names.end()}));
}

double parse_share(const JsonField& object) {
  const JsonField field = object.at("share", "0.25");
  if (field.number() >= 0 && field.number() <= 1) return field.number();
  field.refuse(fmt::format("is {}. Use a fraction from 0 to 1: 0.25 means 25%.", field.number()));
}

std::optional<double> find_positive(const JsonField& object, const std::string& key) {
  const std::optional<JsonField> field = object.find(key);
  if (!field) return std::nullopt;
  if (field->number() <= 0) field->refuse(fmt::format("is {}. Make it over 0.", field->number()));
  return field->number();
}

Parameters parse_values(const std::optional<JsonField>& object) {
  Parameters values;
  if (!object) return values;
  for (const JsonField& field : object->members(0, kMostValues)) {
    values[field.key()] = field.integer(-kLargestValue, kLargestValue);
  }
  return values;
}

nlohmann::json parse_own_object(const std::optional<JsonField>& object) {
  if (!object) return nlohmann::json::object();
  object->members(0, SIZE_MAX);
  return nlohmann::json::parse(object->dump());
}

/// Unset for a built-in target. A name with a folder in it could reach out of the plan.
std::optional<std::string> python_file_of(const std::string& target) {
  static const std::regex kForm(R"((\w[\w.-]{0,80}\.py)(:\w{1,80})?)");
  std::smatch match;
  return std::regex_match(target, match, kForm) ? std::optional(match.str(1)) : std::nullopt;
}

PlanTarget parse_plan_target(const JsonField& entry) {
  entry.allow_only({"name", "target", "parameters", "calls", "share", "shapes", "binding"});
  const JsonField name = entry.at("name", R"("my-op")");
  if (!is_target_name(name.text())) {
    name.refuse(
        fmt::format("cannot name a folder. Use up to {} lower-case letters, digits and inner "
                    "hyphens, starting with a letter.",
                    kLongestTargetName));
  }
  const JsonField target = entry.at("target", R"("rmsnorm")");
  const std::vector<std::string> builtins = builtin_target_names();
  if (std::ranges::count(builtins, target.text()) == 0 && !python_file_of(target.text())) {
    target.refuse("is neither a Python file beside the plan nor a built-in target. " +
                  suggest_one_of(target.text(), builtins));
  }
  PlanTarget result{.name = name.text(),
                    .target = target.text(),
                    .parameters = parse_values(entry.find("parameters")),
                    .calls = find_positive(entry, "calls").value_or(1),
                    .share = parse_share(entry),
                    .binding = parse_own_object(entry.find("binding"))};
  if (const auto list = entry.find("shapes")) {
    for (const JsonField& shape : list->elements(0, kMostPlanShapes)) {
      shape.allow_only({"size", "calls", "share"});
      result.shapes.push_back({parse_values(shape.at("size", R"({"rows": 1})")),
                               find_positive(shape, "calls").value_or(1), parse_share(shape)});
    }
  }
  return result;
}

std::vector<PlanTarget> parse_plan_targets(const JsonField& list) {
  std::vector<PlanTarget> targets;
  double total = 0;
  for (const JsonField& entry : list.elements(1, kMostTargets)) {
    targets.push_back(parse_plan_target(entry));
    total += targets.back().share;
    if (std::ranges::count(targets, targets.back().name, &PlanTarget::name) > 1) {
      entry.refuse(fmt::format("is named {}, as another is. Rename one.", targets.back().name));
    }
  }
  if (total > kLargestTotalShare) {
    list.refuse(fmt::format("has shares that add up to {:.2f}. Keep their sum within 1.", total));
  }
  std::ranges::stable_sort(targets, std::greater(), &PlanTarget::share);
  return targets;
}

PlanModel parse_plan_model(const JsonField& model) {
  model.allow_only({"kind", "source", "summary", "details"});
  return {parse_choice<ModelKind>(model.at("kind", R"("python")"), kKindNames),
          model.at("source", R"("model.py")").text(),
          model.at("summary", R"("What the model is, in a line")").text(),
          parse_own_object(model.find("details"))};
}

ModelPlan parse_plan(const JsonField& json) {
  if (const JsonField format = json.at("format", std::to_string(kPlanFormat));
      format.integer(1, kLargestValue) > kPlanFormat) {
    format.refuse(fmt::format("is past {}, the last that this autokernel reads. Update autokernel.",
                              kPlanFormat));
  }
  json.allow_only(
      {"format", "model", "basis", "step_us", "card", "step_bytes", "targets", "untouched"});
  ModelPlan plan{.model = parse_plan_model(json.at("model", R"({"kind": "python"})")),
                 .basis = parse_choice<ShareBasis>(json.at("basis", R"("time")"), kBasisNames),
                 .step_us = find_positive(json, "step_us"),
                 .step_bytes = find_positive(json, "step_bytes"),
                 .targets = parse_plan_targets(json.at("targets", R"([{"name": "my-op"}])"))};
  if (const auto card = json.find("card")) plan.card = card->text();
  if (const auto list = json.find("untouched")) {
    for (const JsonField& part : list->elements(0, kMostUntouchedParts)) {
      part.allow_only({"name", "share", "why"});
      plan.untouched.push_back({part.at("name", R"("idle")").text(), parse_share(part),
                                part.at("why", R"("The reason")").text()});
    }
  }
  return plan;
}

nlohmann::ordered_json stored_target(const PlanTarget& entry) {
  nlohmann::ordered_json stored = {{"name", entry.name},
                                   {"target", entry.target},
                                   {"parameters", entry.parameters},
                                   {"calls", entry.calls},
                                   {"share", entry.share}};
  for (const PlanShape& shape : entry.shapes) {
    stored["shapes"].push_back(
        {{"size", shape.fields}, {"calls", shape.calls}, {"share", shape.share}});
  }
  if (!entry.binding.empty()) stored["binding"] = entry.binding;
  return stored;
}

}  // namespace

bool is_plan(const fs::path& path) {
  std::error_code missing;
  return !path.empty() && fs::exists(plan_folder(path) / kPlanFile, missing);
}

fs::path plan_folder(const fs::path& path) {
  if (path.filename() != kPlanFile) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

ModelPlan read_plan(const fs::path& path) {
  const auto read = [folder = plan_folder(path)](const std::string& name) {
    // A link in a folder from elsewhere could put a file of this machine into a prompt.
    refuse_link(folder / name);
    return read_text(folder / name, kPlanFileLimitBytes);
  };
  ModelPlan plan = parse_plan({read(kPlanFile), (plan_folder(path) / kPlanFile).string()});
  for (const PlanTarget& entry : plan.targets) {
    if (const auto name = python_file_of(entry.target)) plan.files[*name] = read(*name);
  }
  return plan;
}

std::string plan_text(const ModelPlan& plan) {
  nlohmann::ordered_json stored = {{"format", kPlanFormat},
                                   {"model",
                                    {{"kind", kKindNames.at(static_cast<int>(plan.model.kind))},
                                     {"source", plan.model.source},
                                     {"summary", plan.model.summary},
                                     {"details", plan.model.details}}},
                                   {"basis", kBasisNames.at(static_cast<int>(plan.basis))}};
  if (plan.step_us) stored["step_us"] = *plan.step_us;
  if (plan.card) stored["card"] = *plan.card;
  if (plan.step_bytes) stored["step_bytes"] = *plan.step_bytes;
  stored["targets"] = nlohmann::ordered_json::array();
  for (const PlanTarget& entry : plan.targets) stored["targets"].push_back(stored_target(entry));
  for (const UntouchedPart& part : plan.untouched) {
    stored["untouched"].push_back({{"name", part.name}, {"share", part.share}, {"why", part.why}});
  }
  return stored.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

void write_plan(const fs::path& folder, const ModelPlan& plan) {
  for (const auto& [name, text] : plan.files) write_file(folder / name, text);
  write_file(folder / kPlanFile, plan_text(plan));
}

std::string target_argument(const fs::path& folder, const PlanTarget& entry) {
  return python_file_of(entry.target) ? (folder / entry.target).string() : entry.target;
}

std::vector<std::string> shape_arguments(const PlanTarget& entry) {
  constexpr double kLeastWeight = 1e-6;
  std::vector<std::string> arguments;
  for (const PlanShape& shape : entry.shapes) {
    std::string text;
    for (const auto& [name, value] : shape.fields) text += fmt::format("{}={},", name, value);
    arguments.push_back(fmt::format("{}weight={:.6f}", text, std::max(shape.share, kLeastWeight)));
  }
  return arguments;
}

}  // namespace autokernel
