#include "run_plan.hpp"

#include <algorithm>

#include "autokernel/model/listings.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/store/night.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "setup.hpp"
#include "targets.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

constexpr int kFallbackExperiments = 5;

/// The first flag given that only a model can use; empty if there is none.
std::string_view first_model_flag(const ProviderOptions& options) {
  if (!options.model.empty()) return "--model";
  if (!options.base_url.empty()) return "--base-url";
  if (!options.effort.empty()) return "--effort";
  if (options.max_output_tokens) return "--max-output-tokens";
  if (options.prices) return "--price";
  if (!options.command.empty()) return "--command";
  if (!options.steps.empty()) return "--steps";
  return options.replies.empty() ? "" : "--replies";
}

std::string provider_or_sweep(const ProviderOptions& options) {
  std::string name = chosen_provider(options).value_or(kSweepProvider);
  const std::string_view flag = first_model_flag(options);
  if (name != kSweepProvider || flag.empty()) return name;
  if (options.name.empty()) {
    throw Error(
        "{} needs a provider. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or give a local server's "
        "address with --base-url.",
        flag);
  }
  throw Error("--provider sweep asks no model, so {} does not apply. Leave one of them out.", flag);
}

std::string hash_settings(const std::string& provider, const ProviderOptions& options) {
  return sha256(fmt::format("{}\n{}\n{}\n{}\n{}\n{}", provider, options.model, options.base_url,
                            options.effort, options.max_output_tokens.value_or(0), options.command))
      .substr(0, 16);
}

ProviderOptions options_for_night(const Arguments& arguments, const RunPlan& plan,
                                  const Account& account) {
  ProviderOptions options = arguments.provider;
  // One stalled request must not take up a short night.
  const Seconds third(arguments.hours.value_or(Limits{}.hours) * 3600 / 3);
  options.patience.progress = std::min(std::max(third, Seconds(5)), options.patience.progress);
  options.has_answered = has_answered_tonight(account, plan.settings_hash);
  if (options.has_answered) options.earlier_model = read_night(account).model;
  if (plan.provider_name == "files") {
    options.replies_used = count_replies_used(account, *make_provider(options), plan.provider_name);
  }
  return options;
}

bool takes_parallel_requests(const std::string& provider) {
  return is_http_provider(provider) || provider == "command" || provider == kStepsProvider;
}

void refuse_stray_search_flags(const Arguments& arguments, const std::string& provider) {
  const auto check = [&](std::string_view flag, bool is_given, bool applies) {
    if (!is_given || applies) return;
    throw Error("{} does not apply to the {} provider. Drop it or change --provider.", flag,
                provider);
  };
  check("--helper-model", !arguments.helper_model.empty(), is_http_provider(provider));
  check("--parallel", arguments.parallel > 1, takes_parallel_requests(provider));
  check("--turns", arguments.turns.has_value(), takes_parallel_requests(provider));
  check("--experiment-usd", arguments.experiment_usd.has_value(), is_http_provider(provider));
  check("--tune", arguments.tune > 0, provider != kSweepProvider);
  if (arguments.turns && arguments.no_tools) {
    throw Error("--turns counts replies with tools, and --no-tools gives none. Drop one of them.");
  }
  if (count_workers(arguments) > kMostParallel) {
    throw Error("--device and --launcher name over {} workers. Name fewer.", kMostParallel);
  }
  if (arguments.parallel > kMostParallel)
    throw Error("--parallel takes at most {}. Lower it.", kMostParallel);
}

/// It shares the researcher's server and key, but not its settings, which it may reject.
std::unique_ptr<Provider> verified_helper(const std::string& model, ProviderOptions options) {
  options.model = model;
  options.effort.clear();
  options.max_output_tokens.reset();
  if (model::list_prices(model)) options.prices.reset();
  std::unique_ptr<Provider> helper = make_provider(options);
  helper->verify();
  return helper;
}

Allowance chosen_allowance(const Arguments& arguments, const std::string& provider) {
  const Allowance usual;
  // A program of the user's may expect a prompt that asks for a diff.
  const bool has_tools =
      !arguments.no_tools && (is_http_provider(provider) || provider == kStepsProvider);
  return {arguments.turns.value_or(has_tools ? usual.turns : 0),
          arguments.experiment_usd.value_or(usual.usd)};
}

Limits chosen_limits(const Arguments& arguments, const RunPlan& plan) {
  Limits limits{.repairs = arguments.repairs, .profile = !arguments.no_profile};
  if (takes_parallel_requests(plan.provider_name)) {
    limits.parallel = arguments.parallel.value_or(count_workers(arguments));
  }
  // Replies that were written beforehand expect the best kernel, with the knobs as they left them.
  limits.branches = plan.provider_name != "files";
  limits.tune = arguments.tune.value_or(plan.provider_name == "files" ? 0 : limits.tune);
  limits.allowance = chosen_allowance(arguments, plan.provider_name);
  limits.hours = arguments.hours.value_or(limits.hours);
  limits.experiments =
      arguments.experiments.value_or(plan.is_fallback ? kFallbackExperiments : limits.experiments);
  if (plan.provider && plan.provider->knows_cost()) {
    if (arguments.budget_usd) limits.budget_usd = arguments.budget_usd;
  } else if (plan.provider && (arguments.budget_usd || arguments.experiment_usd)) {
    throw Error(
        "{} cannot hold, because the cost of {} is unknown. For a model behind an API, "
        "give --price IN,CACHE_READ,CACHE_WRITE,OUT in dollars per million tokens; otherwise "
        "limit the run with --hours or --experiments.",
        arguments.budget_usd ? "--budget-usd" : "--experiment-usd", plan.provider->model());
  } else if (!is_http_provider(plan.provider_name)) {
    limits.budget_usd.reset();
  }
  return limits;
}

/// As one call counts them: with those that tuning has added.
int count_stepped(const Run& run) {
  const auto first = std::ranges::find(run.experiments, kStepsProvider, &Experiment::provider);
  return static_cast<int>(std::count_if(first, run.experiments.end(), [](const Experiment& one) {
    return one.provider == kStepsProvider || one.provider == kTuneProvider;
  }));
}

/// `best` always agrees: it is the default, and what it names depends on the card and the version.
void require_same_start(const RunPlan& plan, const Run& run) {
  const Machine& machine = run.info.machine;
  const bool agrees = fs::is_directory(plan.from)
                          ? hash_tree(find_kernel(plan.target, plan.from, machine)) ==
                                run.experiments.front().source_hash
                          : starting_kernel_name(plan, machine) == run.info.from;
  if (agrees || plan.from == "best") return;
  throw Error(
      "--from {} contradicts the run in {}, which started from another kernel ({}). Leave the "
      "flag out to resume, or start a new run with --run DIR.",
      plan.from, run.folder.string(), run.info.from);
}

}  // namespace

std::string starting_kernel_name(const RunPlan& plan, const Machine& machine) {
  if (plan.from == "best") return best_shipped_kernel(plan.target, machine);
  return (fs::absolute(plan.from) / "").lexically_normal().parent_path().filename();
}

SourceTree starting_kernel(const RunPlan& plan, const Machine& machine) {
  return plan.from == kNoKernel ? SourceTree() : find_kernel(plan.target, plan.from, machine);
}

Verdict take_up_run(const RunPlan& plan, RunWriter& writer, Lab& lab) {
  Verdict baseline = writer.has_started() ? lab.resume()
                                          : lab.start(starting_kernel(plan, lab.machine()),
                                                      starting_kernel_name(plan, lab.machine()));
  if (baseline.outcome == Outcome::passed) writer.record_lessons(plan.lessons);
  return baseline;
}

bool passes_self_test(const Arguments& arguments, const RunPlan& plan, Console& console) {
  const Verdict verdict = test_target(plan.target, plan.from == kNoKernel ? "best" : plan.from,
                                      first_worker(arguments, plan.device, console));
  console.print(describe_self_test(plan.target, verdict) + '\n');
  return verdict.outcome == Outcome::passed;
}

Seconds time_outside_search(const Account& account, const Limits& limits) {
  const NightCount night = read_night(account);
  Seconds least{10};
  for (const Run* run : account.runs) {
    for (const Experiment* experiment : {&run->start(), &run->best()}) {
      if (experiment->verdict) least += 3 * Seconds(experiment->verdict->seconds);
    }
  }
  const bool counts = night.is_under_way && limits.experiments > 0;
  return std::max(least, limits.time() - Seconds(counts ? night.seconds : 0));
}

void choose_device(const Arguments& arguments, RunPlan& plan) {
  plan.is_fallback = !arguments.device && !may_have_gpu(arguments);
  plan.device = arguments.device.value_or(DeviceId{plan.is_fallback ? DeviceId::kCpu : 0});
}

RunPlan place_run(const Arguments& arguments) {
  RunPlan plan;
  // A folder that the user named decides the kind of device; otherwise the device picks the folder.
  std::optional<Run> run = arguments.run.empty() ? std::nullopt : read_run(arguments.run);
  if (run) {
    plan.device = device_for(arguments, *run);
  } else {
    choose_device(arguments, plan);
  }
  plan.folder = chosen_folder(arguments, plan.device.is_cpu());
  if (!run) run = read_run(plan.folder);
  if (run) {
    require_agreement(arguments, *run);
  }
  plan.target = run ? target_for(arguments, *run) : chosen_target(arguments);
  plan.tests_target = !run && !plan.target.is_builtin;
  plan.from = arguments.from;
  if (plan.from.empty()) plan.from = plan.device.is_cpu() ? "naive" : "best";
  if (plan.target.kernels.empty() && (plan.from == "best" || plan.from == "naive"))
    plan.from = kNoKernel;
  if (run && !arguments.from.empty()) require_same_start(plan, *run);
  if (!pending_slots(plan.folder, "").empty()) require_host_code_consent(arguments, plan.device);
  if (run) require_run_consent(arguments, *run, run->best().id, plan.device);
  require_target_consent(arguments, plan.target, plan.device);
  return plan;
}

void choose_provider(const Arguments& arguments, const Account& account, RunPlan& plan) {
  plan.provider_name = provider_or_sweep(arguments.provider);
  plan.settings_hash = hash_settings(plan.provider_name, arguments.provider);
  const bool is_sweep = plan.provider_name == kSweepProvider;
  const ProviderOptions options = options_for_night(arguments, plan, account);
  if (!is_sweep) plan.provider = make_provider(options);
  refuse_stray_search_flags(arguments, plan.provider_name);
  if (plan.is_fallback && !is_sweep) {
    throw Error(
        "no NVIDIA GPU was found, so the {} provider was not asked and nothing was spent. Run "
        "`{} doctor` to see what is missing, or reach a GPU elsewhere with --launcher. To rehearse "
        "on the CPU, pass --provider sweep, or "
        "--device cpu --allow-host-code to ask the model all the same.",
        plan.provider_name, arguments.program);
  }
  if (!is_sweep) require_host_code_consent(arguments, plan.device);
  // Before the limits, since the server may be what names the model, and so its price.
  if (plan.provider) plan.provider->verify();
  plan.limits = chosen_limits(arguments, plan);
  for (const Run* run : account.runs) {
    if (plan.provider_name != kStepsProvider) break;
    // The steps are one call in many parts.
    plan.limits.experiments = std::max(plan.limits.experiments - count_stepped(*run), 0);
  }
  if (!arguments.helper_model.empty())
    plan.helper = verified_helper(arguments.helper_model, options);
}

RunPlan plan_run(const Arguments& arguments) {
  refuse_plan(arguments);
  RunPlan plan = place_run(arguments);
  plan.lessons = chosen_lessons(arguments, plan, /*is_part=*/false);
  const std::optional<Run> run = read_run(plan.folder);
  choose_provider(arguments, run ? Account(*run) : Account(plan.folder, {}), plan);
  if (run) plan.time_to_get_ready = time_outside_search(*run, plan.limits);
  return plan;
}

}  // namespace autokernel
