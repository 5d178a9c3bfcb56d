// `run` on a plan: one night over all of a model's targets.
#include <algorithm>

#include "autokernel/support/text.hpp"
#include "describe.hpp"
#include "peers.hpp"
#include "plan_status.hpp"
#include "run.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

void refuse_flags_of_one_target(const Arguments& arguments) {
  const char* flag = !arguments.settings.empty()       ? "--set"
                     : !arguments.model_config.empty() ? "--model-config"
                     : !arguments.shapes.empty()       ? "--shape"
                                                       : nullptr;
  if (flag != nullptr) throw Error("{} is for one target. Put its values in plan.json.", flag);
  const std::string& from = arguments.from;
  if (from.empty() || from == "best" || from == "naive" || from == kNoKernel) return;
  throw Error(
      "with a plan, --from takes best, naive or none. To give one target a kernel of your own, use "
      "`try` on its run.");
}

/// Settles the night's folder and device as plan_run does, and reads what the folder has so far.
PlanRun find_plan_run(const Arguments& arguments, RunPlan& night) {
  const bool names_source = is_plan(arguments.target);
  if (!names_source && !arguments.target.empty()) {
    throw Error("--target {} contradicts {}, which is a night over a plan. Leave the flag out.",
                arguments.target, arguments.run);
  }
  const ModelPlan plan = read_plan(names_source ? arguments.target : arguments.run);
  // A folder that the user named decides the kind of device; otherwise the device picks the folder.
  PlanRun whole;
  if (!arguments.run.empty()) whole = read_plan_run(plan_folder(arguments.run), plan);
  if (const Account begun = whole.account(); !begun.runs.empty()) {
    require_agreement({.device = arguments.device}, *begun.runs.front());
    night.device = device_for(arguments, *begun.runs.front());
  } else {
    choose_device(arguments, night);
  }
  night.folder = plan_folder(chosen_folder(arguments, night.device.is_cpu()));
  if (is_plan(night.folder) && read_plan(night.folder) != plan) {
    throw Error(
        "the plan in {0} is not the one that the night in {1} began with. To go on with its own "
        "copy, give --run {1} without --target. To use the new plan, name another folder: --run "
        "NEW "
        "--lessons {1}",
        shell_word(arguments.target), shell_word(night.folder));
  }
  return arguments.run.empty() ? read_plan_run(night.folder, plan) : whole;
}

class ModelNight {
 public:
  ModelNight(const Arguments& arguments, RunPlan night, PlanRun whole, Console& console)
      : arguments_(arguments),
        console_(console),
        night_(std::move(night)),
        lock_(night_.folder, kPlanFile),
        whole_(std::move(whole)),
        report_(whole_, [&console](const std::string& text) { console.print(text); }) {
    if (!is_plan(night_.folder)) write_plan(night_.folder, whole_.plan);
    for (const PlanTarget& entry : whole_.plan.targets)
      name_width_ = std::max(name_width_, entry.name.size());
  }

  ExitCode run() {
    console_.print(
        describe_start(night_, whole_.account(),
                       fmt::format("Run       {} ({})\nModel     {}\n", night_.folder.string(),
                                   describe_count(whole_.runs.size(), "target"),
                                   single_line(whole_.plan.model.summary))));
    if (!get_ready(time_outside_search(whole_.account(), night_.limits), night_, console_,
                   [this] { open_all(); })) {
      return kSuccess;
    }
    time_all_peers();
    const Finally summary([this] { console_.print(describe_outcome()); });
    try {
      const Ending ending = spend_night(night_, {whole_.account(), items_}, console_);
      if (ending == Ending::model_failures) return kUsageOrEnvironment;
    } catch (const Error& error) {
      throw Error("{}\nNothing is lost: the same command resumes the night.", error.what());
    }
    const bool has_retracted = std::ranges::any_of(
        items_, [](const Agenda::Item& item) { return item.lab->has_lost_its_best(); });
    return has_retracted || !left_out_.empty() ? kNegativeVerdict : kSuccess;
  }

 private:
  void open_all() {
    for (std::size_t index = 0; index < whole_.runs.size(); ++index) {
      try {
        open(index);
      } catch (const Unreachable&) {
        throw;
      } catch (const Error& error) {
        throw_if_stopped();
        if (items_.empty() && index + 1 == whole_.runs.size()) throw;
        leave_out(index, error.what());
      }
    }
  }

  /// Together they may take as much of the night as one target's would.
  void time_all_peers() {
    Limits each{.hours = night_.limits.hours / static_cast<double>(items_.size())};
    for (const Agenda::Item& item : items_) {
      Lab& lab = *item.lab;
      const bool stays_blank = !night_.provider && lab.best_kernel().empty();
      if (stays_blank || !wants_peers(arguments_, lab.target(), lab.machine())) continue;
      lab.observer().notice("Beside PyTorch:");
      time_peers(arguments_, lab, each, console_);
    }
    night_.limits.waited += each.waited;
  }

  /// The flags that would start or resume this target alone.
  Arguments arguments_for(std::size_t index) const {
    const PlanTarget& entry = whole_.plan.targets[index];
    Arguments own = arguments_;
    own.run = night_.folder / entry.name;
    own.device = night_.device;
    own.parameters = entry.parameters;
    // A GGUF file's matrices would take hours on the CPU.
    if (!night_.device.is_cpu() || whole_.plan.model.kind != ModelKind::gguf)
      own.shapes = shape_arguments(entry);
    const bool is_named = !arguments_.target.empty();
    own.target = target_argument(is_named ? plan_folder(arguments_.target) : night_.folder, entry);
    if (own.target == entry.target) {
      own.tolerance.reset();  // A built-in target has its own.
      return own;
    }
    // To name a Python file is to consent to it, and the user has named only the night's folder.
    if (!is_named && !arguments_.allow_host_code) {
      if (!whole_.runs[index]) {
        throw Error("{} would run with your rights. Name the plan with --target to accept that.",
                    own.target);
      }
      own.target.clear();
    }
    return own;
  }

  void open(std::size_t index) {
    const Arguments own = arguments_for(index);
    const auto part = std::make_shared<OpenRun>();
    const RunPlan& plan = part->plan = place_run(own);
    part->plan.lessons = chosen_lessons(own, plan, /*is_part=*/true);
    if (plan.tests_target && !passes_self_test(own, plan, console_))
      throw Error("it fails its self-test.");
    part->crew = open_crew(plan.target, own, plan.device, console_);
    if (items_.empty()) {
      console_.print(fmt::format("Device    {}\n\n{}", describe_crew(part->crew),
                                 labelled("target", row_heading())));
    } else {
      require_alike(items_.front().lab->machine(), part->crew.machine());
    }
    RunWriter& writer = part->writer.emplace(plan.folder);
    const Observer observer = observe(index, part->report);
    part->report.emplace(writer.run(), observer.notice);
    Lab& lab = part->lab.emplace(writer, part->crew.workers, plan.target, observer,
                                 Lab::kFirstPause, items_.empty() ? nullptr : items_.front().lab);
    const Verdict baseline = take_up_run(plan, writer, lab);
    if (baseline.outcome != Outcome::passed) {
      throw Error("its kernel is rejected as {}. {}", to_string(baseline.outcome),
                  describe_verdict(baseline));
    }
    if (!night_.provider && lab.best_kernel().empty())
      observer.notice("It has no kernel, and only a model can write one. See --provider.");

    whole_.runs[index] = {part, &writer.run()};
    reports_.push_back(&*part->report);
    // Among targets with nothing to gain, the larger is the better guess.
    constexpr double kLeastSpare = 1e-3;
    items_.push_back({&lab,
                      [this, index] {
                        return std::max(gain_of_part(whole_, index).spare,
                                        kLeastSpare * whole_.plan.targets[index].share);
                      },
                      [this, index](const std::string& why) { leave_out(index, why); }});
    report_.refresh();
  }

  Observer observe(std::size_t index, std::optional<LiveReport>& report) {
    const std::string& name = whole_.plan.targets[index].name;
    return {.notice = [&](const std::string& text) { console_.print(name + ": " + text); },
            .recorded =
                [&](const Experiment& experiment) {
                  console_.print(labelled(name, describe_row(experiment)));
                  report->refresh();
                  report_.refresh();
                },
            .idle =
                [this](int requests, double night_usd) {
                  show_waiting(night_, requests, night_usd, console_);
                  show_estimate();
                  for (LiveReport* each : reports_) each->refresh();
                  report_.refresh();
                }};
  }

  void show_estimate() {
    const ModelGain gain = gain_of_model(whole_);
    console_.show_score(gain.speedup);
    warning_.give_if_due(gain.headroom, console_);
  }

  void leave_out(std::size_t index, const std::string& why) {
    const std::string& name = whole_.plan.targets[index].name;
    console_.print(fmt::format("Going on without {}: {}", name, why));
    left_out_ += fmt::format("Left out  {}: {}\n", name, shorten(single_line(why), 300));
  }

  std::string labelled(const std::string& name, const std::string& row) const {
    return fmt::format("{:<{}}{}", name, name_width_, row);
  }

  std::string describe_outcome() const {
    // For a GPU, a rehearsal's naive kernels would only slow the model down.
    const bool rehearses = night_.device.is_cpu() && whole_.plan.model.kind != ModelKind::gguf;
    return fmt::format("{}\n{}Report    {}\nExport    {} export --run {} --out fast{}",
                       describe_plan_progress(whole_), left_out_,
                       report_path(whole_.account()).string(), shell_word(arguments_.program),
                       shell_word(night_.folder),
                       rehearses ? " --rehearsal --allow-host-code" : "");
  }

  const Arguments& arguments_;
  Console& console_;
  RunPlan night_;
  RunLock lock_;
  PlanRun whole_;  ///< Its runs keep the open parts alive.
  LiveReport report_;
  std::vector<Agenda::Item> items_;
  std::vector<LiveReport*> reports_;
  LimitWarning warning_;
  std::string left_out_;
  std::size_t name_width_ = std::string_view("target").size();
};

}  // namespace

ExitCode run_model(const Arguments& arguments) {
  refuse_flags_of_one_target(arguments);
  RunPlan night;
  PlanRun whole = find_plan_run(arguments, night);
  chosen_lessons(arguments, night, /*is_part=*/true);  // A wrong folder is no fault of one target.
  choose_provider(arguments, whole.account(), night);
  Console console;
  return ModelNight(arguments, std::move(night), std::move(whole), console).run();
}

}  // namespace autokernel
