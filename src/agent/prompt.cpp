#include "autokernel/agent/prompt.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "autokernel/edit/edit.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/plan/model_plan.hpp"
#include "autokernel/store/archive.hpp"
#include "autokernel/store/figures.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"
#include "history.hpp"
#include "measured_text.hpp"

namespace autokernel {
namespace {

// The room for each part of a prompt that could otherwise grow without end.
constexpr std::size_t kHistoryBytes = 32 << 10;
constexpr std::size_t kNotesBytes = 8 << 10;
constexpr std::size_t kArchiveBytes = 4 << 10;
constexpr std::size_t kLessonsBytes = 24 << 10;
constexpr std::size_t kLogBytes = 8 << 10;
constexpr std::size_t kFailedEditBytes = 32 << 10;
constexpr std::size_t kSteerBytes = 16 << 10;

std::size_t room_for(std::size_t full_bytes, const PromptSources& sources) {
  return full_bytes >> (2 * sources.brevity);
}

std::string prompt_file(const std::string& name) {
  return embedded_file("prompts/" + name + ".md");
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

/// The name of its file in prompts/families/.
std::string family_of(const Machine& machine) {
  if (machine.capability < 90) return machine.capability == 89 ? "ada" : "ampere";
  if (machine.capability < 100) return "hopper";
  return machine.capability / 10 == 12 ? "consumer-blackwell" : "data-center-blackwell";
}

/// A file of advice, less what this device cannot use.
std::string advice_for(const Machine& machine, const std::string& name) {
  const bool is_hopper = machine.capability == 90;
  return fill_template(
      prompt_file(name),
      {{"is_gpu", flag_value(!machine.is_cpu)},
       {"has_tma", flag_value(machine.capability >= 90)},
       {"is_before_hopper", flag_value(!machine.is_cpu && machine.capability < 90)},
       {"is_hopper", flag_value(is_hopper)},
       {"is_not_hopper", flag_value(!is_hopper)},
       {"family", machine.is_cpu ? "" : trimmed(prompt_file("families/" + family_of(machine)))}});
}

/// What has failed on the shipped kernel that the run started from, if it did.
std::string shipped_lessons(const RunInfo& info) {
  const SourceTree all = embedded_tree("prompts/lessons");
  const auto found = all.find(fmt::format("{}/{}.md", info.target, info.from));
  return found == all.end() ? "" : trimmed(found->second);
}

std::string contract_for(const Target& target) {
  const std::string late = fmt::format("{}", fmt::join(target.late_tensors(), "`, `"));
  return trimmed(fill_template(prompt_file("contract"), {{"late_tensors", late}}));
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
       {"contract", contract_for(sources.target)},
       {"target_note", trimmed(sources.target.note())},
       {"parameters", fmt::format("{}", fmt::join(parameters, ", "))},
       {"headers", file_listing(headers_for_prompt(sources.target, machine))},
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
       {"tools", trimmed(sources.tools_guide)},
       {"no_tools", flag_value(sources.tools_guide.empty())},
       {"lessons", sources.brevity < kMostBrevity ? shipped_lessons(sources.run.info) : ""},
       {"playbook", sources.brevity < kMostBrevity ? playbook_for(machine) : ""}});
}

/// A user's name for a public size, such as "decode", may say nothing of its numbers.
std::string size_with_fields(const PromptSources& sources, const std::string& name) {
  const Target& target = sources.target;
  const std::vector<NamedSize>& sizes = target.sizes(sources.run.info.machine.is_cpu).scored;
  const auto size = std::ranges::find(sizes, name, &NamedSize::name);
  if (size == sizes.end()) return name;
  std::string text = size->weight == 1 ? name : fmt::format("{} (weight {:g})", name, size->weight);
  if (target.is_builtin && target.gpu_sizes.replaced.empty()) return text;
  for (std::size_t i = 0; i < size->fields.size(); ++i) {
    text += fmt::format("{} {} = {}", i == 0 ? ':' : ',', target.size_fields[i], size->fields[i]);
  }
  return text;
}

/// To three digits at least.
std::string time_cell(double us) {
  return fmt::format("{:.{}f}", us, us < 10 ? 2 : 1);
}

std::string timing_rows(const PromptSources& sources) {
  std::string rows;
  for (const SizeTiming& timing : sources.run.best_timings()) {
    rows += fmt::format("| {} | {} | {} | {} |\n", size_with_fields(sources, timing.name),
                        time_cell(*timing.candidate_us), throughput(timing),
                        occupancy(timing, sources.run.since_baseline().front().machine));
  }
  return trimmed(rows);
}

/// Empty in a rehearsal, whose emulated kernels cannot be set beside PyTorch.
std::string peer_rows(const Run& run) {
  const Machine& machine = run.since_baseline().front().machine;
  if (!run.peers || run.peers->card != machine.name || machine.is_cpu) return "";
  std::string rows;
  for (const PeerTiming& timing : run.peers->times.timings) {
    if (std::ranges::count(run.info.sizes, timing.size) == 0) continue;
    rows += fmt::format("| {} | {} | {} |\n", timing.size, single_line(timing.peer),
                        time_cell(timing.us));
  }
  return trimmed(rows);
}

/// The paragraphs of stages.md that apply to this device, from the least risky to the most.
std::vector<std::string> stages_for(const Machine& machine) {
  const std::string text = advice_for(machine, "stages");
  std::vector<std::string> stages(1);
  for (const std::string& line : split_lines(text)) {
    if (line.empty()) {
      stages.emplace_back();
    } else {
      stages.back() += line + '\n';
    }
  }
  return stages;
}

/// Empty where there was no kernel before, since the diff would only repeat the files.
std::string diff_excerpt(const SourceTree& before, const SourceTree& after,
                         const PromptSources& sources) {
  if (before.empty()) return "";
  return fenced(shorten(make_diff(before, after), room_for(kFailedEditBytes, sources)), "diff");
}

/// The scored sizes, for a run that has no timings to list them by.
std::string size_list(const PromptSources& sources) {
  std::string list;
  for (const std::string& size : sources.run.info.sizes)
    list += fmt::format("- {}\n", size_with_fields(sources, size));
  return trimmed(list);
}

std::string log_excerpt(const std::optional<Verdict>& verdict, const PromptSources& sources) {
  return verdict ? fenced(shorten(verdict->compiler_log, room_for(kLogBytes, sources))) : "";
}

std::string read_steer_file(const fs::path& path, const Notice& notice) {
  if (std::error_code missing; !fs::exists(path, missing)) return "";
  try {
    refuse_link(path);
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

}  // namespace

std::string playbook_for(const Machine& machine) {
  return trimmed(advice_for(machine, "playbook"));
}

Prompt experiment_prompt(const PromptSources& sources, const Assignment& assignment) {
  const Run& run = sources.run;
  const Experiment& draft = assignment.start.draft;
  const Experiment& shown = draft.base ? run.at(*draft.base) : run.best();
  const SourceTree& kernel =
      assignment.start.kernel ? *assignment.start.kernel : sources.best_kernel;
  const bool is_first = kernel.empty();
  const auto is_move = [&](Move move) { return flag_value(!is_first && draft.move == move); };
  const std::vector<ArchivedKernel> archive = archive_of(run);
  const History history = recall_history(run, room_for(kHistoryBytes, sources));
  const std::vector<std::string> stages = stages_for(run.since_baseline().front().machine);
  return {
      system_part(sources),
      fill_template(
          prompt_file("experiment"),
          {{"steer", sources.steer},
           {"is_first", flag_value(is_first)},
           {"sizes", size_list(sources)},
           {"shows_best", flag_value(!is_first && !draft.base)},
           {"shows_other", flag_value(draft.base.has_value())},
           {"shown_id", std::to_string(shown.id)},
           {"shown_hypothesis", shorten(single_line(shown.hypothesis), kLogBytes)},
           {"shown_outcome", shown.leads() ? "" : shorten(single_line(shown.reason), kLogBytes)},
           {"shown_speedups", speedups_over_best(run, archive, shown.id)},
           {"score", fmt::format("{:.3f}", run.best().score.value_or(1))},
           {"files", file_listing(kernel)},
           {"diff", diff_excerpt(sources.best_kernel, kernel, sources)},
           {"timings", timing_rows(sources)},
           {"peers", peer_rows(run)},
           {"profile",
            sources.brevity == 0 && run.profile ? describe_profile(run.profile->profile) : ""},
           {"compiler_log", log_excerpt(shown.verdict, sources)},
           {"archive", recall_archive(run, archive, room_for(kArchiveBytes, sources))},
           {"lessons", recall_lessons(run, room_for(kLessonsBytes, sources))},
           {"digest", shorten(run.digest.text, room_for(kDigestBytes, sources))},
           {"digest_through", std::to_string(run.digest.through)},
           {"older", history.older},
           {"recent", history.recent},
           {"notes", recall_notes(run, room_for(kNotesBytes, sources))},
           {"improve", is_move(Move::improve)},
           {"fresh", is_move(Move::fresh)},
           {"pursue", is_move(Move::pursue)},
           {"follow_up", is_move(Move::follow_up)},
           {"revisit", is_move(Move::revisit)},
           {"steps_left", draft.branch ? std::to_string(assignment.steps_left) : ""},
           {"stage", trimmed(stages.at(assignment.stage % stages.size()))},
           {"aim", draft.aim},
           {"is_alone", flag_value(assignment.is_alone)},
           {"has_company", flag_value(!assignment.is_alone)},
           {"has_tools", flag_value(!sources.tools_guide.empty())}})};
}

Prompt repair_prompt(const PromptSources& sources, const Candidate& candidate, int repairs_left) {
  const Run& run = sources.run;
  const SourceTree origin = candidate.origin == run.best().id
                                ? sources.best_kernel
                                : rebuild_kernel(run, candidate.origin);
  const SourceTree& kernel = candidate.kernel ? *candidate.kernel : origin;
  const std::optional<Verdict>& verdict = candidate.draft.verdict;
  const std::string rejected = candidate.edit_error.empty() ? "" : candidate.exchanges.back().reply;
  const std::size_t edit_room = room_for(kFailedEditBytes, sources);
  return {system_part(sources),
          fill_template(prompt_file("repair"),
                        {{"steer", sources.steer},
                         {"hypothesis", single_line(candidate.draft.hypothesis)},
                         {"was_judged", flag_value(verdict.has_value())},
                         {"was_never_judged", flag_value(!verdict)},
                         {"diff", verdict ? diff_excerpt(origin, kernel, sources) : ""},
                         {"status", verdict ? std::string(to_string(verdict->outcome)) : ""},
                         {"reason", verdict ? verdict->reason : ""},
                         {"compiler_log", log_excerpt(verdict, sources)},
                         {"rejected_reply", fenced(shorten(rejected, edit_room))},
                         {"edit_error", trimmed(candidate.edit_error)},
                         {"files", file_listing(kernel)},
                         {"has_tools", flag_value(!sources.tools_guide.empty())},
                         {"no_tools", flag_value(sources.tools_guide.empty())},
                         {"repairs_left", std::to_string(repairs_left)}})};
}

std::string read_steer(const Run& run, const Notice& notice) {
  const fs::path above = run.folder / "..";
  const std::string for_all = is_plan(above) ? read_steer_file(above / "steer.md", notice) : "";
  return trimmed(for_all + "\n\n" + read_steer_file(run.folder / "steer.md", notice));
}

}  // namespace autokernel
