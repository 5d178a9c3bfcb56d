#include <fmt/format.h>
#include <fmt/ranges.h>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "parts.hpp"

namespace autokernel::report {
namespace {

constexpr std::size_t kDiffLimitBytes = 128 << 10;
constexpr std::size_t kConversationLimitBytes = 128 << 10;
/// The page is rewritten all night, so it has the conversations of only so many that were not kept.
constexpr int kLatestConversations = 40;

/// The text of a removed line can start with "-- ", so a header is known by its path.
std::string_view line_class(std::string_view line) {
  for (const std::string_view header :
       {"--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null", "@@"}) {
    if (line.starts_with(header)) return "hunk";
  }
  return line.starts_with('+') ? "added" : line.starts_with('-') ? "removed" : "context";
}

/// Neighbouring lines of a kind share an element, which keeps a long run's page light.
std::string coloured(std::string_view diff) {
  std::string html = "<pre>";
  while (!diff.empty()) {
    const std::string_view kind = line_class(diff);
    std::size_t end = 0;
    while (end < diff.size() && line_class(diff.substr(end)) == kind) {
      end = std::min(diff.find('\n', end), diff.size() - 1) + 1;
    }
    html += fmt::format(R"(<span class="{}">{}</span>)", kind, escaped(diff.substr(0, end)));
    diff.remove_prefix(end);
  }
  return html + "</pre>";
}

std::string field(std::string_view name, std::string_view text) {
  return text.empty() ? "" : fmt::format("<dt>{}</dt><dd>{}</dd>", name, escaped_line(text));
}

std::string diff_part(const Run& run, const Experiment& experiment) {
  if (!experiment.has_diff()) return "";
  try {
    const std::string diff = run.diff(experiment);
    if (diff.size() <= kDiffLimitBytes) return coloured(diff);
    return coloured(shorten(diff, kDiffLimitBytes)) +
           "<p>The rest is in the experiment's change.diff.</p>";
  } catch (const Error&) {
    return "<p>The experiment's change.diff cannot be read.</p>";
  }
}

std::string conversation_part(const Run& run, const Experiment& experiment) {
  const std::string elsewhere = fmt::format(
      "<p><code>autokernel show {}</code> prints the whole conversation.</p>", experiment.id);
  if (experiment.status != Status::kept &&
      experiment.id + kLatestConversations <= run.experiments.back().id) {
    std::error_code missing;
    return fs::exists(run.experiment_folder(experiment.id) / "conversation.md", missing) ? elsewhere
                                                                                         : "";
  }
  try {
    const std::string text = run.conversation(experiment);
    if (text.empty()) return "";
    return fmt::format(
        R"(<details class="conversation"><summary>Conversation</summary><pre><span>{}</span></pre>{}</details>)",
        escaped(shorten(text, kConversationLimitBytes)),
        text.size() > kConversationLimitBytes ? elsewhere : "");
  } catch (const Error&) {
    return "<p>The experiment's conversation.md cannot be read.</p>";
  }
}

std::string size_speedups(const Run& run, const Experiment& experiment) {
  std::vector<std::string> parts;
  for (const std::string& size : run.info.sizes) {
    const SizeTiming* timing = experiment.timing(size);
    if (const auto speedup = timing != nullptr ? size_speedup(*timing) : std::nullopt) {
      parts.push_back(size + "\u00a0" + factor(*speedup));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string origin(const Experiment& experiment) {
  if (!experiment.parent) return "";
  std::string text = fmt::format("experiment {}", *experiment.parent);
  if (experiment.base) text += fmt::format("; written for the kernel of {}", *experiment.base);
  if (experiment.branch) text += fmt::format(", on the side branch of {}", *experiment.branch);
  return text;
}

std::string details(const Run& run, const Experiment& experiment) {
  std::string html =
      field("Hypothesis", experiment.hypothesis) + field("Outcome", experiment.reason) +
      field("By size", size_speedups(run, experiment)) + field("Note", experiment.note);
  const std::vector<Attempt>& attempts = experiment.attempts;
  for (std::size_t index = 0; attempts.size() > 1 && index < attempts.size(); ++index) {
    html += field(fmt::format("Reply {}", index + 1),
                  fmt::format("{}: {}", to_string(attempts[index].status), attempts[index].reason));
  }
  html += field("Parent", origin(experiment)) + field("Model", experiment.model) +
          field("Spent", describe_usage(experiment.usage)) +
          field("Recorded",
                fmt::format("{}, after {}", experiment.utc, describe_duration(experiment.seconds)));
  const bool has_log = experiment.verdict && (experiment.status == Status::compile_error ||
                                              experiment.verdict->failed_to_compile());
  return fmt::format(
      "<dl>{}</dl>{}{}", html,
      has_log ? "<pre><span>" + escaped(experiment.verdict->compiler_log) + "</span></pre>" : "",
      conversation_part(run, experiment) + diff_part(run, experiment));
}

}  // namespace

std::string attempt_list(const Run& run) {
  std::string html;
  for (const Experiment& experiment : run.experiments) {
    const std::optional<double> speedup = experiment.last_speedup();
    html += fmt::format(
        R"(<details id="e{0}"><summary><span class="id">{0}</span><span class="status {1}">{2}</span><span class="number">{3}</span><span class="idea">{4}</span></summary>)",
        experiment.id, tone(experiment.status), to_string(experiment.status),
        speedup ? factor(*speedup) : "",
        escaped_line(experiment.hypothesis.empty() ? experiment.reason : experiment.hypothesis,
                     200));
    html.append(details(run, experiment)).append("</details>\n");
  }
  return html;
}

}  // namespace autokernel::report
