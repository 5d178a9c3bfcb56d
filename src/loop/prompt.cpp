#include "autokernel/loop/prompt.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "autokernel/loop/text_template.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// The room for each part of a prompt that could otherwise grow without end.
constexpr std::size_t kRecentAttemptsBytes = 20 << 10;
constexpr std::size_t kOlderKeptBytes = 6 << 10;
constexpr std::size_t kNotesBytes = 8 << 10;
constexpr std::size_t kLogBytes = 8 << 10;
constexpr std::size_t kFailedEditBytes = 32 << 10;
constexpr std::size_t kSteerBytes = 16 << 10;
constexpr std::size_t kSentenceBytes = 500;

std::size_t room_for(std::size_t full_bytes, const PromptSources& sources) {
  return full_bytes >> (2 * sources.brevity);
}

std::string prompt_file(const std::string& name) {
  return embedded_file("prompts/" + name + ".md");
}

std::string sentence(std::string_view text) {
  return shorten(single_line(text), kSentenceBytes);
}

std::string trimmed(std::string_view text) {
  return std::string(trim(text));
}

std::string flag_value(bool is_set) {
  return is_set ? "yes" : "";
}

std::string file_listing(const SourceTree& files) {
  std::string listing;
  for (const auto& [name, text] : files) listing += name + '\n' + fenced(text, "cuda") + "\n\n";
  return trimmed(listing);
}

std::string system_part(const PromptSources& sources) {
  const Machine& machine = sources.run.since_baseline().front().machine;
  std::vector<std::string> parameters;
  for (const auto& [name, value] : sources.target.parameters) {
    parameters.push_back(fmt::format("{} = {}", name, value));
  }
  return fill_template(
      prompt_file("system"),
      {{"target", sources.target.name},
       {"contract", trimmed(prompt_file("contract"))},
       {"target_note", trimmed(sources.target.note())},
       {"parameters", fmt::format("{}", fmt::join(parameters, ", "))},
       {"headers", file_listing(contract_headers(sources.target))},
       {"is_cpu", flag_value(machine.is_cpu)},
       {"is_gpu", flag_value(!machine.is_cpu)},
       {"card", machine.name},
       {"capability", fmt::format("{}.{}", machine.capability / 10, machine.capability % 10)},
       {"multiprocessors", std::to_string(machine.multiprocessors)},
       {"clock_mhz", fmt::format("{:.0f}", machine.clock_hz / 1e6)},
       {"shared_per_block", std::to_string(machine.shared_bytes_per_block)},
       {"shared_per_multiprocessor", std::to_string(machine.shared_bytes_per_multiprocessor)},
       {"l2_mib", std::to_string(machine.l2_bytes >> 20)},
       {"memory_gib", std::to_string(machine.memory_bytes >> 30)},
       {"memory_gb_per_second", fmt::format("{:.0f}", machine.memory_bytes_per_second / 1e9)},
       {"nvrtc", machine.nvrtc},
       {"playbook", sources.brevity < kMostBrevity ? trimmed(prompt_file("playbook")) : ""}});
}

std::string timing_rows(const Run& run) {
  std::string rows;
  for (const SizeTiming& timing : run.best_timings()) {
    rows += fmt::format("| {} | {:.1f} | {} |\n", timing.name, *timing.candidate_us,
                        throughput(timing));
  }
  return trimmed(rows);
}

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

std::string attempt_entry(const Experiment& experiment, bool with_reason, bool with_figures) {
  const auto speedup = experiment.speedup(1) ? experiment.speedup(1) : experiment.speedup(0);
  return fill_template(prompt_file("attempt"),
                       {{"id", std::to_string(experiment.id)},
                        {"status", std::string(to_string(experiment.status))},
                        {"speedup", with_figures && speedup ? fmt::format("{:.3f}", *speedup) : ""},
                        {"hypothesis", sentence(experiment.hypothesis)},
                        {"reason", with_reason ? sentence(experiment.reason) : ""},
                        {"sizes", with_figures ? size_speedups(experiment) : ""}});
}

/// Puts `entry` before `text` if it fits, so that the newest entries survive.
bool prepend_within(std::string& text, const std::string& entry, std::size_t limit_bytes) {
  if (text.size() + entry.size() > limit_bytes) return false;
  text.insert(0, entry);
  return true;
}

/// The latest attempts in full, and of the older ones only those that were kept.
std::string attempt_history(const PromptSources& sources) {
  const int baseline = sources.run.since_baseline().front().id;
  const std::vector<Experiment>& all = sources.run.experiments;
  std::string recent;
  std::string older;
  bool is_recent = true;
  for (auto experiment = all.rbegin(); experiment != all.rend(); ++experiment) {
    if (experiment->status == Status::baseline) continue;
    // Figures from before the latest baseline belong to another machine.
    const bool is_comparable = experiment->id > baseline;
    const bool with_reason = is_comparable || is_repairable(experiment->status);
    is_recent =
        is_recent && prepend_within(recent, attempt_entry(*experiment, with_reason, is_comparable),
                                    room_for(kRecentAttemptsBytes, sources));
    if (!is_recent && experiment->status == Status::kept) {
      prepend_within(older, attempt_entry(*experiment, false, false),
                     room_for(kOlderKeptBytes, sources));
    }
  }
  return trimmed(older + recent);
}

std::string latest_notes(const PromptSources& sources) {
  const std::vector<Experiment>& all = sources.run.experiments;
  std::string notes;
  for (auto experiment = all.rbegin(); experiment != all.rend(); ++experiment) {
    if (experiment->note.empty()) continue;
    const std::string entry =
        fmt::format("- {} ({}): {}\n", experiment->id, to_string(experiment->status),
                    sentence(experiment->note));
    if (!prepend_within(notes, entry, room_for(kNotesBytes, sources))) break;
  }
  return trimmed(notes);
}

std::string log_excerpt(const std::optional<Verdict>& verdict, const PromptSources& sources) {
  return verdict ? fenced(shorten(verdict->compiler_log, room_for(kLogBytes, sources))) : "";
}

}  // namespace

Prompt experiment_prompt(const PromptSources& sources) {
  const Experiment& best = sources.run.best();
  return {system_part(sources), fill_template(prompt_file("experiment"),
                                              {{"steer", sources.steer},
                                               {"best_id", std::to_string(best.id)},
                                               {"score", fmt::format("{:.3f}", *best.score)},
                                               {"files", file_listing(sources.best_kernel)},
                                               {"timings", timing_rows(sources.run)},
                                               {"compiler_log", log_excerpt(best.verdict, sources)},
                                               {"attempts", attempt_history(sources)},
                                               {"notes", latest_notes(sources)}})};
}

Prompt repair_prompt(const PromptSources& sources, const Repair& repair) {
  const std::size_t edit_room = room_for(kFailedEditBytes, sources);
  return {system_part(sources),
          fill_template(
              prompt_file("repair"),
              {{"steer", sources.steer},
               {"hypothesis", sentence(repair.hypothesis)},
               {"was_judged", flag_value(repair.verdict.has_value())},
               {"was_never_judged", flag_value(!repair.verdict)},
               {"diff", fenced(shorten(repair.diff, edit_room), "diff")},
               {"status", repair.verdict ? std::string(to_string(repair.verdict->outcome)) : ""},
               {"reason", repair.verdict ? repair.verdict->reason : ""},
               {"compiler_log", log_excerpt(repair.verdict, sources)},
               {"rejected_reply", fenced(shorten(repair.rejected_reply, edit_room))},
               {"edit_error", trimmed(repair.edit_error)},
               {"files", file_listing(repair.kernel ? *repair.kernel : sources.best_kernel)},
               {"repairs_left", std::to_string(repair.repairs_left)}})};
}

std::string read_steer(const Run& run, const Notice& notice) {
  const fs::path path = run.folder / "steer.md";
  if (std::error_code missing; !fs::exists(path, missing)) return "";
  try {
    const std::string text = trimmed(read_text(path));
    if (text.size() > kSteerBytes) {
      notice(fmt::format("Only the first {} KiB of {} reach the prompt. Shorten it.",
                         kSteerBytes >> 10, path.string()));
    }
    return shorten(text, kSteerBytes);
  } catch (const Error& error) {
    notice(fmt::format("Going on without steer.md: {}", error.what()));
    return "";
  }
}

std::string throughput(const SizeTiming& timing) {
  // Well under any tensor-core GPU's ratio of operations to bytes, and well over decoding's.
  constexpr double kArithmeticBoundIntensity = 50;
  if (!timing.candidate_us) return "";
  const bool is_arithmetic = timing.operations > kArithmeticBoundIntensity * timing.bytes;
  const double rate =
      (is_arithmetic ? timing.operations / 1e6 : timing.bytes / 1e3) / *timing.candidate_us;
  return (rate >= 100 ? fmt::format("{:.0f}", rate) : fmt::format("{:.3g}", rate)) +
         (is_arithmetic ? " TFLOP/s" : " GB/s");
}

}  // namespace autokernel
