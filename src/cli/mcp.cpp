#include <algorithm>

#include "autokernel/agent/experiment.hpp"
#include "autokernel/report/report.hpp"
#include "autokernel/search/queue.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"
#include "describe.hpp"
#include "mcp_server.hpp"
#include "peers.hpp"
#include "run_plan.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

/// The provider in the records, and the slot in pending/.
constexpr const char* kMcpProvider = "mcp";
constexpr const char* kTaskFile = "task.md";
/// Of an experiment's calls, only the latest are kept on record.
constexpr std::size_t kRecordedCallsBytes = 2 << 20;

/// Whatever keys there are, no model is asked.
RunPlan plan_for_agent(Arguments arguments, Console& console) {
  arguments.provider.name = kSweepProvider;
  RunPlan plan = plan_run(arguments);
  if (plan.is_fallback) required_device(arguments);
  require_host_code_consent(arguments, plan.device);
  if (plan.tests_target && !passes_self_test(arguments, plan, console))
    throw Error("the target fails its own test. `{} targets test` says why.", arguments.program);
  return plan;
}

/// A run that a coding agent works on. Its working copy is journalled in pending/mcp.
class AgentRun {
 public:
  AgentRun(const Arguments& arguments, Console& console)
      : plan_(plan_for_agent(arguments, console)),
        uses_nsight_(!arguments.no_profile),
        crew_(open_crew(plan_.target, arguments, plan_.device, console)),
        writer_(plan_.folder),
        report_(run(), [&](const std::string& text) { console.print(text); }),
        lab_(writer_, crew_.workers, plan_.target,
             {.notice = [&](const std::string& text) { console.print(text); },
              .recorded =
                  [&](const Experiment& experiment) {
                    console.print(describe_row(experiment));
                    report_.refresh();
                  }}) {
    const Verdict baseline = take_up_run(plan_, writer_, lab_);
    if (baseline.outcome != Outcome::passed) {
      throw Error("the starting kernel is rejected as {}: {} Start from another, with --from.",
                  to_string(baseline.outcome), baseline.reason);
    }
    // Such a kernel is of use only where it beats PyTorch.
    if (plan_.target.is_python()) time_peers(arguments, lab_, plan_.limits, console);
    if (!pending_slots(run().folder, kMcpProvider).empty()) journal_ = read_journal(folder());
    journal_.exchanges.resize(1);
  }

  ToolResult call(const McpCall& call) {
    if (!journal_.kernel) journal_.origin = run().best().id;
    const SourceTree start = lab_.kernel_of(journal_.origin);
    Workbench bench(lab_, start, journal_.kernel.value_or(start),
                    {.documents = {{kTaskFile, task()}},
                     .uses_nsight = uses_nsight_,
                     .origin = journal_.origin});
    if (const Experiment* known = call.tool == "submit" ? judged_as(bench.kernel()) : nullptr) {
      return {"Nothing was submitted, since the kernel has not changed after its verdict.\n" +
                  describe_for_agent(*known),
              /*is_error=*/true};
    }
    const Stopwatch watch;
    ToolResult result = bench.call(call.tool, call.arguments);
    journal_.draft.seconds += watch.elapsed().count();
    journal_.kernel = bench.kernel() == start ? std::nullopt : std::optional(bench.kernel());
    remember(call, result);
    if (result.submission) result.text = submit(*result.submission, call.client);
    save();
    return result;
  }

  void between_calls() {
    judge_queued_candidates(lab_);
    report_.refresh();
  }

 private:
  const Run& run() const { return writer_.run(); }
  fs::path folder() const { return pending_folder(run().folder, kMcpProvider); }

  /// The agent's latest experiment, if that is this very kernel. Its answer may have been lost.
  const Experiment* judged_as(const SourceTree& kernel) const {
    const std::span<const Experiment> all = run().since_baseline();
    const auto last =
        std::ranges::find(all.rbegin(), all.rend(), kMcpProvider, &Experiment::provider);
    return last != all.rend() && last->source_hash == hash_tree(kernel) ? &*last : nullptr;
  }

  Prompt prompt() const {
    return experiment_prompt({.run = run(),
                              .target = plan_.target,
                              .best_kernel = lab_.best_kernel(),
                              .steer = read_steer(run(), lab_.observer().notice),
                              .tools_guide = tools_guide()},
                             next_assignment(run(), {.only_improves = true}));
  }

  std::string task() const {
    if (!journal_.kernel) return prompt().joined();
    return fmt::format(
        "{}\nYour working copy is experiment {}'s kernel with edits: see changes.diff. To start "
        "from the best kernel instead, call `edit` with restore.\n",
        prompt().joined(), journal_.origin);
  }

  void remember(const McpCall& call, const ToolResult& result) {
    Prompt& conversation = journal_.exchanges.front().conversation;
    conversation.turns.push_back(
        {.calls = {{.name = shorten(call.tool, kToolResultBytes),
                    .arguments = shorten(call.arguments, kKernelLimitBytes),
                    .result = result.text,
                    .is_error = result.is_error}}});
    while (conversation.bytes() > kRecordedCallsBytes)
      conversation.turns.erase(conversation.turns.begin());
  }

  void save() const {
    if (journal_.kernel) return write_journal(folder(), journal_);
    withdraw_candidate(run().folder, kMcpProvider);
  }

  std::string submit(const Submission& submission, const std::string& client) {
    Candidate candidate{journal_, kMcpProvider};
    candidate.draft = next_assignment(run(), {.only_improves = true}).start.draft;
    candidate.draft.hypothesis = submission.hypothesis;
    candidate.draft.note = submission.note;
    candidate.draft.provider = kMcpProvider;
    candidate.draft.model = client.empty() ? kMcpProvider : client;
    candidate.draft.seconds = journal_.draft.seconds;
    Exchange& exchange = candidate.exchanges.front();
    exchange.prompt = prompt().joined();
    exchange.working_copy = candidate.kernel;
    exchange.hypothesis = submission.hypothesis;
    exchange.note = submission.note;
    exchange.reply = describe_submission(exchange, lab_.kernel_of(candidate.origin));
    const Experiment& experiment = *lab_.submit(candidate);

    journal_ = {.origin = candidate.origin, .exchanges = {{}}};
    if (experiment.status != Status::kept && candidate.kernel != lab_.kernel_of(candidate.origin))
      journal_.kernel = candidate.kernel;
    return describe_for_agent(experiment);
  }

  std::string describe_for_agent(Experiment experiment) const {
    experiment.verdict.value().failing_case.clear();  // It may name a hidden size and a seed.
    return shorten(
        printable(fmt::format(
            "Experiment {}: {}\n{}\n{}\n{}\nFor the next experiment, `read` {} from line {}.",
            experiment.id, to_string(experiment.status), describe_outcome(experiment),
            describe_progress(run()),
            journal_.kernel
                ? "Your working copy still has this change. Improve it, or drop it with "
                  "`edit` and restore."
                : "Your working copy is the best kernel.",
            kTaskFile, split_lines(prompt().system).size() + 1)),
        kToolResultBytes);
  }

  RunPlan plan_;
  bool uses_nsight_;
  Crew crew_;
  RunWriter writer_;
  LiveReport report_;
  Lab lab_;
  Journal journal_;  ///< It has a kernel only while that differs from its origin's.
};

/// What can be known to be wrong without a device, a compiler or the run's lock.
void refuse_hopeless_flags(const Arguments& arguments) {
  const std::optional<Run> run = arguments.run.empty() ? std::nullopt : read_run(arguments.run);
  require_host_code_consent(
      arguments, run ? device_for(arguments, *run) : arguments.device.value_or(DeviceId{}));
}

}  // namespace

ExitCode mcp_command(const Arguments& arguments) {
  refuse_hopeless_flags(arguments);
  Console console(/*prints_json=*/true);
  // Agents start their servers at each launch, so the run and the card wait for the first call.
  std::optional<AgentRun> run;
  const auto call = [&](const McpCall& next) -> ToolResult {
    try {
      if (!run) run.emplace(arguments, console);
      return run->call(next);
    } catch (const std::runtime_error& error) {
      throw_if_stopped();
      console.print(error.what());
      return {printable(fmt::format("autokernel cannot go on until the user mends this: {}",
                                    error.what())),
              /*is_error=*/true};
    }
  };
  const auto between_calls = [&] {
    try {
      if (run) run->between_calls();
    } catch (const std::runtime_error& error) {
      // The next call opens the run anew, and tells the agent if that fails.
      console.print(error.what());
      run.reset();
    }
  };
  serve_mcp({embedded_file("prompts/mcp.md"), call, between_calls});
  return kSuccess;
}

}  // namespace autokernel
