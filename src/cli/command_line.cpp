#include "autokernel/cli/command_line.hpp"

#include <fmt/ranges.h>

// The only file that includes CLI11, which is slow to compile.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "autokernel/export/model_config.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/stop.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "flag_values.hpp"
#include "launcher_flag.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

using Command = ExitCode (*)(const Arguments&);

/// Declares one command's flags.
class Flags {
 public:
  Flags(CLI::App& app, Arguments& arguments) : app_(app), arguments_(arguments) {}

  CLI::Option* value(const std::string& name, const std::string& form, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
    const auto take_all = [name, take](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        // An unset shell variable must not silently pick the default.
        if (text.empty()) throw Error("{} was given an empty value. Fill it in.", name);
        take(text);
      }
      return true;
    };
    return app_.add_option(name, take_all, help)->type_name(form);
  }

  CLI::Option* text(const std::string& name, const std::string& form, const std::string& help,
                    std::string& field) {
    return value(name, form, help, [&field](const std::string& text) { field = text; });
  }

  template <typename Field>
  CLI::Option* count(const std::string& name, const std::string& help, Field& field,
                     int least = 0) {
    return value(name, "N", help, [name, least, &field](const std::string& text) {
      field = parse_count(name, text, least);
    });
  }

  void amount(const std::string& name, const std::string& help, std::optional<double>& field) {
    value(name, "NUMBER", help,
          [name, &field](const std::string& text) { field = parse_amount(name, text); });
  }

  Flags& toggle(const std::string& name, const std::string& help, bool& field) {
    app_.add_flag_callback(
        name, [&field] { field = true; }, help);
    return *this;
  }

  Flags& json() { return toggle("--json", "Print JSON", arguments_.json); }

  Flags& target() {
    text("--target", "NAME|FILE|DIR",
         "A built-in target, FILE.py[:NAME], a flashinfer-bench definition, a folder or a plan "
         "(default: "
         "the run's own, or gqa-attn)",
         arguments_.target);
    return *this;
  }

  Flags& run_folder() {
    text("--run", "DIR", "The run folder (default: results/<target>)", arguments_.run);
    return target();
  }

  Flags& settings(const std::string& help) {
    value("--set", "NAME=VALUE", help, [&settings = arguments_.settings](const std::string& text) {
      settings.push_back(text);
    })->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    return *this;
  }

  Flags& parameters() {
    settings("A parameter of the target; may be repeated");
    value("--shape", "FIELD=N,...[,weight=W]",
          "A size to score in place of the target's own; may be repeated",
          [&shapes = arguments_.shapes](const std::string& text) { shapes.push_back(text); })
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    value("--tolerance", "rtol=R,atol=A", "An error that a Python target's results may have",
          [&tolerance = arguments_.tolerance](const std::string& text) {
            tolerance = parse_tolerance(text);
          });
    text("--model-config", "FILE", "Take the parameters from a Hugging Face config.json",
         arguments_.model_config);
    return *this;
  }

  Flags& device() {
    text("--python", "PATH", "The Python that has your PyTorch (default: python3)",
         arguments_.python);
    value("--device", "N|cpu",
          "A GPU's number, or cpu for a rehearsal; for run, also a list: 0,1,2,3",
          [&arguments = arguments_](const std::string& text) {
            arguments.devices = parse_devices(text);
            arguments.device = arguments.devices.front();
          });
    return *this;
  }

  Flags& workers() {
    value("--launcher", "COMMAND",
          "Starts the worker elsewhere, such as 'ssh gpubox'; for run, may be repeated",
          [&arguments = arguments_](const std::string& text) {
            arguments.launchers.push_back(parse_launcher(text, arguments.program));
          })
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    return device();
  }

  Flags& host_code() {
    return toggle(
        "--allow-host-code",
        "Let a model's code run natively on --device cpu, and the Python in another's run",
        arguments_.allow_host_code);
  }

  Flags& base() {
    count("--base", "The experiment whose kernel is to be changed (default: the best)",
          arguments_.base);
    return *this;
  }

  Flags& for_measuring() { return target().parameters().workers().json(); }
  Flags& for_judging_in_a_run() { return run_folder().workers().host_code().json(); }

  void for_starting_a_run() {
    run_folder().parameters().workers().host_code();
    text("--from", "KERNEL",
         "best, a shipped kernel's name, a folder, a .cu file, or none (default: best)",
         arguments_.from);
    value("--lessons", "DIR", "An earlier run to learn from; may be repeated",
          [&lessons = arguments_.lessons](const std::string& text) { lessons.push_back(text); })
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    toggle("--no-peers", "Do not time eager PyTorch and torch.compile", arguments_.no_peers);
    toggle("--no-profile", "Never run Nsight Compute", arguments_.no_profile);
  }

  Flags& kernels() {
    value("KERNEL", "TEXT", "A kernel's folder or .cu file, a shipped kernel's name, or best",
          [&kernels = arguments_.kernels](const std::string& text) { kernels.push_back(text); })
        ->expected(1, -1)
        ->allow_extra_args()
        ->required();
    return *this;
  }

 private:
  CLI::App& app_;
  Arguments& arguments_;
};

void add_provider_flags(Flags& flags, ProviderOptions& provider) {
  flags.text(
      "--provider", "NAME",
      "anthropic, openai, responses, command, files, steps or sweep (default: the one with a key, "
      "else sweep)",
      provider.name);
  flags.text("--model", "NAME", "The model to ask", provider.model);
  flags.text("--base-url", "URL", "The address of the model's server", provider.base_url);
  flags.toggle("--allow-plain-http", "Let the key travel unencrypted to another machine",
               provider.allows_plain_http);
  flags.text("--effort", "LEVEL", "How hard the model thinks, in the provider's terms",
             provider.effort);
  flags.count("--max-output-tokens", "The longest reply", provider.max_output_tokens, 1);
  flags.value("--price", "IN,CACHE_READ,CACHE_WRITE,OUT", "Dollars per million tokens",
              [&provider](const std::string& text) { provider.prices = parse_prices(text); });
  flags.text("--command", "LINE", "A shell command that reads a prompt and prints the reply",
             provider.command);
  flags.value("--replies", "DIR", "A folder of replies, taken in name order",
              [&provider](const std::string& text) { provider.replies = text; });
  flags.value("--steps", "DIR",
              "Write the next requests there and exit; the next run reads their replies",
              [&provider](const std::string& text) { provider.steps = text; });
}

void add_limit_flags(Flags& flags, Arguments& arguments) {
  const Limits defaults;
  flags.amount("--hours", fmt::format("Time for the night (default: {})", defaults.hours),
               arguments.hours);
  flags.count("--experiments",
              fmt::format("Experiments in this call; 0 measures the baseline only (default: {})",
                          defaults.experiments),
              arguments.experiments);
  flags.amount("--budget-usd",
               fmt::format("The most that the night may cost (default: {})", *defaults.budget_usd),
               arguments.budget_usd);
  flags.count("--repairs", fmt::format("Repairs per experiment (default: {})", defaults.repairs),
              arguments.repairs);
  flags.count("--turns",
              fmt::format("Replies per experiment, with tools (default: {})", Allowance{}.turns),
              arguments.turns, 1);
  flags.amount("--experiment-usd",
               fmt::format("An experiment makes no request once it has cost this (default: {})",
                           Allowance{}.usd),
               arguments.experiment_usd);
  flags.toggle("--no-tools", "Ask for a diff, and give the model no tools", arguments.no_tools);
  flags.count("--parallel", "Experiments under way at once (default: one for each worker)",
              arguments.parallel, 1);
  flags.count("--tune",
              fmt::format("Trials of the knobs that a change declares; 0 for none (default: {})",
                          defaults.tune),
              arguments.tune);
}

void add_profile_flags(Flags flags, Arguments& arguments) {
  flags
      .text("MODEL", "TEXT", "A Hugging Face folder or config.json, FILE.py[:NAME], or a GGUF file",
            arguments.file)
      ->required();
  flags.text("--out", "DIR", "A new or empty folder for the plan", arguments.out);
  flags.count("--batch", "Sequences or images in a call (default: 1)", arguments.batch, 1);
  flags.count("--prompt-tokens", "The length of each (default: 512)", arguments.prompt_tokens, 1);
  flags.count("--new-tokens", "Tokens to generate (default: 256)", arguments.new_tokens, 1);
  flags.text("--dtype", "NAME", "bfloat16, float16 or float32 (default: the model's)",
             arguments.dtype);
  flags.settings("A size in a Python file; may be repeated").workers().json();
}

void add_export_flags(Flags flags, Arguments& arguments) {
  flags.text("--out", "DIR", "A new or empty folder to write", arguments.out)->required();
  flags.text("--kernel", "KERNEL",
             "best, a shipped kernel's name or a folder (default: the run's best)",
             arguments.kernel);
  flags.run_folder().parameters().device().host_code().json();
  flags.text("--name", "NAME", "The library's and package's name (default: the target's)",
             arguments.name);
  flags.value(
      "--capability", "N", "The GPU to build for, such as 90 (default: the run's, or this one)",
      [&arguments](const std::string& text) { arguments.capability = parse_capability(text); });
  flags.toggle("--no-bench", "Neither check nor time the kernel", arguments.skip_bench);
  flags.toggle("--rehearsal", "Build for the CPU device, to try the package without a GPU",
               arguments.rehearsal);
}

CLI::App& add_command(CLI::App& parent, const std::string& name, Command command,
                      const std::string& help, Command& chosen) {
  // An inner command's callback comes first, and wins.
  return *parent.add_subcommand(name, help)->callback([&chosen, command] {
    if (chosen == nullptr) chosen = command;
  });
}

void add_target_commands(CLI::App& app, Arguments& arguments, Command& chosen) {
  CLI::App& targets = add_command(app, "targets", list_targets_command,
                                  "List the built-in targets, or write and test your own", chosen);
  Flags(targets, arguments).json();
  Flags scaffold(
      add_command(targets, "new", new_target_command, "Write a working target to edit", chosen),
      arguments);
  scaffold.text("DIR", "TEXT", "A new or empty folder", arguments.out)->required();
  scaffold.text("--like", "NAME", "The built-in target to copy (default: rmsnorm)",
                arguments.target);
  Flags test(add_command(targets, "test", test_target_command,
                         "Test that a target accepts its kernel and rejects wrong outputs", chosen),
             arguments);
  CLI::Option* unflagged = test.text(
      "TARGET", "TEXT", "A Python file, a target's folder or a built-in name", arguments.target);
  test.text("--target", "NAME|FILE|DIR", "The same, as other commands take it", arguments.target)
      ->excludes(unflagged);
  test.parameters().workers().json();
}

void add_commands(CLI::App& app, Arguments& arguments, Command& chosen) {
  const auto add = [&](const std::string& name, Command command, const std::string& help) {
    return Flags(add_command(app, name, command, help, chosen), arguments);
  };

  add_profile_flags(add("profile", profile_command, "Rank a model's operations, as targets"),
                    arguments);

  Flags run = add("run", run_command, "Start or resume the loop");
  run.for_starting_a_run();
  add_provider_flags(run, arguments.provider);
  run.text("--helper-model", "NAME", "A cheaper model that condenses what the run has learnt",
           arguments.helper_model);
  add_limit_flags(run, arguments);

  add("mcp", mcp_command, "Serve the model's tools to a coding agent, over MCP on stdio")
      .for_starting_a_run();
  add("try", try_command, "Judge your own change as the run's next experiment")
      .for_judging_in_a_run()
      .base()
      .text("FILE", "TEXT", "A diff, a saved reply, or a kernel's folder or .cu file",
            arguments.file)
      ->required();
  add("prompt", prompt_command, "Print a prompt for the next experiment")
      .run_folder()
      .base()
      .json();
  add("replay", replay_command, "Rebuild an experiment from its diffs and judge it again")
      .for_judging_in_a_run()
      .toggle("--compile-only", "Only compile; needs no GPU", arguments.compile_only)
      .count("ID", "The experiment; with --compile-only, all by default", arguments.id);
  add("status", status_command, "Show the run at a glance").run_folder().json();
  add("show", show_command, "Show one experiment's hypothesis, conversation, diff and verdict")
      .run_folder()
      .json()
      .count("ID", "The experiment", arguments.id)
      ->required();
  add("report", report_command, "Write the run's report as one HTML file")
      .run_folder()
      .text("--out", "FILE", "Where to write it (default: report.html in the run folder)",
            arguments.out);
  add("check", check_command, "Check that kernels are correct").kernels().for_measuring();
  add("bench", bench_command, "Check and time kernels")
      .kernels()
      .for_measuring()
      .toggle("--sustained", "Time without rests, at the GPU's power limit", arguments.sustained);
  add_export_flags(
      add("export", export_command, "Write a kernel as a C library and a PyTorch package"),
      arguments);
  add_target_commands(app, arguments, chosen);
  add("calibrate", calibrate_command, "Measure the GPU's limits and the noise of its timing")
      .for_measuring();
  add("doctor", doctor_command, "Say what is missing and how to fix it").workers().json();
}

/// Such as `autokernel targets new --help`, for the command that was being parsed.
std::string help_command(const CLI::App& app, const Arguments& arguments) {
  std::string words = arguments.program;
  for (const CLI::App* at = &app; !at->get_subcommands().empty();) {
    at = at->get_subcommands().front();
    words += ' ' + at->get_name();
  }
  return words + " --help";
}

/// CLI11's own message lists the words backwards.
std::string describe_extra_words(const CLI::App& app, const Arguments& arguments) {
  std::string text = fmt::format("did not expect: {}", fmt::join(app.remaining(true), " "));
  if (!arguments.launchers.empty() || !arguments.provider.command.empty()) {
    text += ". A --launcher or --command of several words needs quotes around it";
  }
  return text;
}

ExitCode parse_and_run(int argc, const char* const* argv, JudgeFactory judge_factory,
                       const Patience& patience) {
  Arguments arguments{.program = argv[0], .judge_factory = judge_factory};
  arguments.provider.patience = patience;
  Command chosen = nullptr;
  CLI::App app("Improves a CUDA kernel by asking an LLM for changes and judging each one.",
               "autokernel");
  app.set_version_flag("--version", "autokernel " AUTOKERNEL_VERSION);
  app.require_subcommand(0, 1);
  add_commands(app, arguments, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ExtrasError&) {
    throw Error("{}. See `{}`.", describe_extra_words(app, arguments),
                help_command(app, arguments));
  } catch (const CLI::ParseError& error) {
    throw Error("{}. See `{}`.", error.what(), help_command(app, arguments));
  }
  if (chosen == nullptr) throw Error("name a command.\n\n{}", app.help());
  if (chosen != run_command && chosen != doctor_command && count_workers(arguments) > 1) {
    throw Error(
        "only `run` and `doctor` take several workers. Name one --device and at most one "
        "--launcher.");
  }
  for (const std::string& setting : arguments.settings) {
    parse_parameter(with_value_as_number(setting, arguments), arguments.parameters);
  }
  if (!arguments.model_config.empty()) {
    const std::optional<Run> run = arguments.run.empty() ? std::nullopt : read_run(arguments.run);
    if (!run && arguments.target.empty())
      arguments.target = target_for_model(arguments.model_config);
    apply_model_config(arguments.model_config,
                       run ? run->target() : chosen_target({.target = arguments.target}),
                       arguments.parameters);
  }
  const ExitCode code = chosen(arguments);
  // A night's log is not its result, and a scheduler may requeue a job that fails.
  if (chosen != run_command) require_whole_output();
  return code;
}

}  // namespace

int run_command_line(int argc, const char* const* argv, JudgeFactory judge_factory,
                     const Patience& patience) {
  if (argc > 1 && std::string_view(argv[1]) == kRemoteWorkerCommand) {
    return run_remote_worker(judge_factory);
  }
  stop_on_signals();
  try {
    return parse_and_run(argc, argv, judge_factory, patience);
  } catch (const Stopped&) {
    print_line("autokernel: interrupted.", stderr);
    return kInterrupted;
  } catch (const std::exception& error) {
    print_line(fmt::format("autokernel: {}", error.what()), stderr);
    return kUsageOrEnvironment;
  }
}

}  // namespace autokernel
