#include "history.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kSentenceBytes = 500;
/// The prompt asks for 100 words. A note tends to end in what to try next, which a cut would lose.
constexpr std::size_t kNoteBytes = 1000;
constexpr std::size_t kGistBytes = 140;

std::string sentence(std::string_view text, std::size_t limit_bytes = kSentenceBytes) {
  return shorten(single_line(text), limit_bytes);
}

/// A refusal or a failed request teaches nothing about the kernel.
bool is_instructive(const Experiment& experiment) {
  return experiment.status != Status::baseline && experiment.status != Status::refused &&
         !(experiment.status == Status::model_error &&
           experiment.usage.output_tokens.value_or(0) == 0);
}

/// Over its parent; empty if it was not timed.
std::string size_speedups(const Experiment& experiment) {
  if (!experiment.verdict || experiment.verdict->runs.empty()) return "";
  std::vector<std::string> parts;
  for (const SizeTiming& size : experiment.verdict->runs.back().sizes) {
    if (const auto speedup = size_speedup(size); speedup && size.scored) {
      parts.push_back(fmt::format("{} {:.3f}x", size.name, *speedup));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

enum class Detail { gist, full, with_note };

std::string entry(const Experiment& experiment, int baseline, Detail detail) {
  const bool is_full = detail != Detail::gist;
  // Figures from before the latest baseline belong to another machine.
  const bool is_comparable = experiment.id > baseline;
  const auto speedup = is_comparable ? experiment.last_speedup() : std::nullopt;
  const bool with_reason = is_full && (is_comparable || is_repairable(experiment.status));
  return fill_template(
      embedded_file("prompts/attempt.md"),
      {{"id", std::to_string(experiment.id)},
       {"status", std::string(to_string(experiment.status))},
       {"speedup", speedup ? fmt::format("{:.3f}", *speedup) : ""},
       {"fresh", experiment.move == Move::fresh ? "yes" : ""},
       {"branch", experiment.branch ? std::to_string(*experiment.branch) : ""},
       {"hypothesis", sentence(experiment.hypothesis, is_full ? kSentenceBytes : kGistBytes)},
       {"reason", with_reason ? sentence(experiment.reason) : ""},
       {"sizes", is_full && is_comparable ? size_speedups(experiment) : ""},
       {"note", detail == Detail::with_note ? sentence(experiment.note, kNoteBytes) : ""}});
}

/// Puts `piece` before `text` if it fits in `room`, so that the newest entries survive.
bool prepend(std::string& text, const std::string& piece, std::size_t& room) {
  if (piece.size() > room) {
    room = 0;
    return false;
  }
  room -= piece.size();
  text.insert(0, piece);
  return true;
}

}  // namespace

History recall_history(const Run& run, std::size_t limit_bytes) {
  const int baseline = run.since_baseline().front().id;
  std::size_t recent_room = limit_bytes / 2;
  std::size_t kept_room = limit_bytes / 4;
  std::size_t dead_end_room = limit_bytes / 4;
  History history;
  for (auto next = run.experiments.rbegin(); next != run.experiments.rend(); ++next) {
    if (!is_instructive(*next)) continue;
    if (recent_room > 0 &&
        prepend(history.recent, entry(*next, baseline, Detail::full), recent_room))
      continue;
    const bool is_kept = next->status == Status::kept;
    std::size_t& room = is_kept ? kept_room : dead_end_room;
    if (room == 0 || next->hypothesis.empty() || (!is_kept && next->id <= run.digest.through))
      continue;
    prepend(history.older, entry(*next, baseline, Detail::gist), room);
  }
  return history;
}

std::string recall_notes(const Run& run, std::size_t limit_bytes) {
  std::string notes;
  for (auto next = run.experiments.rbegin(); next != run.experiments.rend() && limit_bytes > 0;
       ++next) {
    if (next->note.empty()) continue;
    prepend(notes,
            fmt::format("- {} ({}): {}\n", next->id, to_string(next->status),
                        sentence(next->note, kNoteBytes)),
            limit_bytes);
  }
  return notes;
}

std::string recall_lessons(const Run& run, std::size_t limit_bytes) {
  std::string text;
  for (const Lessons& lessons : run.lessons) {
    const std::size_t end = text.size() + limit_bytes / run.lessons.size();
    std::string heading = fmt::format("A run of {}:\n", sentence(lessons.source));
    for (const std::string& lesson : lessons.entries) {
      const std::string line = fmt::format("{}- {}\n", heading, sentence(lesson, kNoteBytes));
      if (text.size() + line.size() > end) break;
      text += line;
      heading.clear();
    }
  }
  return fenced(text, "text");
}

Undigested recall_undigested(const Run& run, std::size_t limit_bytes) {
  const int baseline = run.since_baseline().front().id;
  Undigested result{.through = run.digest.through};
  for (const Experiment& experiment : run.experiments) {
    if (experiment.id <= run.digest.through) continue;
    const std::string piece =
        is_instructive(experiment) ? entry(experiment, baseline, Detail::with_note) : "";
    if (result.entries.size() + piece.size() > limit_bytes) break;
    result.entries += piece;
    result.through = experiment.id;
  }
  return result;
}

std::string recall_archive(const Run& run, const std::vector<ArchivedKernel>& archive,
                           std::size_t limit_bytes) {
  constexpr double kLeastLead = 1.02;
  std::set<int> notable;
  for (std::size_t size = 0; !archive.empty() && size < run.info.sizes.size(); ++size) {
    const auto speedup = [size](const ArchivedKernel& kernel) {
      return kernel.sizes[size].speedup;
    };
    const auto fastest = std::ranges::max_element(archive, {}, speedup);
    if (speedup(*fastest) >= kLeastLead) notable.insert(fastest->id);
  }
  std::string text;
  for (auto next = archive.rbegin(); next != archive.rend() && limit_bytes > 0; ++next) {
    const Experiment& experiment = run.at(next->id);
    const bool is_other_design = experiment.move == Move::fresh && !experiment.leads();
    if (!notable.contains(next->id) && !is_other_design) continue;
    prepend(text,
            fmt::format("- {}: {}\n  By size: {}\n", next->id,
                        sentence(experiment.hypothesis, 2 * kGistBytes),
                        speedups_over_best(run, archive, next->id)),
            limit_bytes);
  }
  return text;
}

std::string speedups_over_best(const Run& run, const std::vector<ArchivedKernel>& archive, int id) {
  const auto kernel = std::ranges::find(archive, id, &ArchivedKernel::id);
  std::vector<std::string> parts;
  for (std::size_t size = 0; kernel != archive.end() && size < kernel->sizes.size(); ++size)
    parts.push_back(fmt::format("{} {:.3f}x", run.info.sizes[size], kernel->sizes[size].speedup));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace autokernel
