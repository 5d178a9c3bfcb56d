#include "run_plan.hpp"

#include "autokernel/loop/lineage.hpp"
#include "autokernel/loop/search.hpp"
#include "autokernel/support/error.hpp"
#include "setup.hpp"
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
  return options.replies.empty() ? "" : "--replies";
}

std::string chosen_provider(const ProviderOptions& options) {
  std::string name = options.name;
  if (name.empty() && !options.replies.empty()) name = "files";
  if (name.empty() && !options.command.empty()) name = "command";
  // A server of one's own needs no key, and nearly all of them speak OpenAI's protocol.
  const std::string keyless(options.base_url.empty() ? kSweepProvider : "openai");
  if (name.empty()) name = provider_with_key().value_or(keyless);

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

std::unique_ptr<Provider> resumed_provider(ProviderOptions options, const std::optional<Run>& run) {
  if (run && options.name == "files") {
    options.replies_used = count_replies_used(*run, *make_provider(options), options.name);
  }
  return make_provider(options);
}

bool is_http(const std::string& provider) {
  return provider == "anthropic" || provider == "openai";
}

bool takes_parallel_requests(const std::string& provider) {
  return is_http(provider) || provider == "command";
}

void refuse_stray_search_flags(const Arguments& arguments, const std::string& provider) {
  const auto check = [&](std::string_view flag, bool is_given, bool applies) {
    if (!is_given || applies) return;
    throw Error("{} does not apply to the {} provider. Drop it or change --provider.", flag,
                provider);
  };
  check("--helper-model", !arguments.helper_model.empty(), is_http(provider));
  check("--parallel", arguments.parallel > 1, takes_parallel_requests(provider));
  check("--tune", arguments.tune > 0, provider != kSweepProvider);
  if (count_workers(arguments) > kMostParallel) {
    throw Error("--device and --launcher name over {} workers. Name fewer.", kMostParallel);
  }
  if (arguments.parallel > kMostParallel)
    throw Error("--parallel takes at most {}. Lower it.", kMostParallel);
}

/// It shares the researcher's server and key, but not its settings, which it may reject.
std::unique_ptr<Provider> verified_helper(const Arguments& arguments, const RunPlan& plan) {
  ProviderOptions options{.name = plan.provider_name,
                          .model = arguments.helper_model,
                          .base_url = arguments.provider.base_url};
  if (!make_provider(options)->knows_cost()) options.prices = arguments.provider.prices;
  std::unique_ptr<Provider> helper = make_provider(options);
  helper->verify();
  if (plan.limits.budget_usd && !helper->knows_cost()) {
    throw Error(
        "the budget cannot hold, because the cost of {} is unknown. Give --price, which then "
        "counts for both models, or choose another --helper-model.",
        helper->model());
  }
  return helper;
}

Limits chosen_limits(const Arguments& arguments, const RunPlan& plan) {
  Limits limits{.repairs = arguments.repairs, .profile = !arguments.no_profile};
  if (takes_parallel_requests(plan.provider_name)) {
    limits.parallel = arguments.parallel.value_or(count_workers(arguments));
  }
  // Replies that were written beforehand expect the knobs to stay as they left them.
  limits.tune = arguments.tune.value_or(plan.provider_name == "files" ? 0 : limits.tune);
  limits.hours = arguments.hours.value_or(limits.hours);
  limits.experiments =
      arguments.experiments.value_or(plan.is_fallback ? kFallbackExperiments : limits.experiments);
  if (plan.provider && plan.provider->knows_cost()) {
    if (arguments.budget_usd) limits.budget_usd = arguments.budget_usd;
  } else if (plan.provider && arguments.budget_usd) {
    throw Error(
        "--budget-usd cannot hold, because the cost of {} is unknown. For a model behind an API, "
        "give --price IN,CACHE_READ,CACHE_WRITE,OUT in dollars per million tokens; otherwise "
        "limit the run with --hours or --experiments.",
        plan.provider->model());
  } else {
    limits.budget_usd.reset();
  }
  return limits;
}

}  // namespace

RunPlan plan_run(const Arguments& arguments) {
  RunPlan plan{.provider_name = chosen_provider(arguments.provider)};
  const bool is_sweep = plan.provider_name == kSweepProvider;

  // A folder that the user named decides the kind of device; otherwise the device picks the folder.
  std::optional<Run> run = arguments.run.empty() ? std::nullopt : read_run(arguments.run);
  if (run) {
    plan.device = device_for(arguments, *run);
  } else {
    plan.target = chosen_target(arguments);
    plan.is_fallback = !arguments.device && !may_have_gpu(arguments);
    plan.device = arguments.device.value_or(DeviceId{plan.is_fallback ? DeviceId::kCpu : 0});
  }
  plan.folder = chosen_folder(arguments, plan.device.is_cpu());
  if (!run) run = read_run(plan.folder);
  if (run) {
    require_agreement(arguments, *run);
    plan.target = target_for(arguments, *run);
  }
  plan.tests_target = !run && !plan.target.is_builtin;

  if (!is_sweep) {
    ProviderOptions options = arguments.provider;
    options.name = plan.provider_name;
    plan.provider = resumed_provider(options, run);
  }
  refuse_stray_search_flags(arguments, plan.provider_name);
  if (plan.is_fallback && !is_sweep) {
    throw Error(
        "no NVIDIA GPU was found, so the {} provider was not asked and nothing was spent. Run "
        "`{} doctor` to see what is missing, or reach a GPU elsewhere with --launcher. To rehearse "
        "on the CPU, pass --provider sweep, or "
        "--device cpu --allow-host-code to ask the model all the same.",
        plan.provider_name, arguments.program);
  }
  if (!is_sweep || (run && holds_model_code(*run, run->best().id))) {
    require_host_code_consent(arguments, plan.device);
  }
  require_target_consent(arguments, plan.target, plan.device);
  // Before the limits, since the server may be what names the model, and so its price.
  if (plan.provider) plan.provider->verify();
  plan.limits = chosen_limits(arguments, plan);
  if (!arguments.helper_model.empty()) plan.helper = verified_helper(arguments, plan);
  plan.from = arguments.from;
  if (plan.from.empty()) plan.from = plan.device.is_cpu() ? "naive" : "best";
  return plan;
}

}  // namespace autokernel
