#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autokernel/agent/prompt.hpp"
#include "autokernel/lab/lab.hpp"
#include "autokernel/model/provider.hpp"
#include "autokernel/search/limits.hpp"
#include "autokernel/store/night.hpp"

// Both searches need labs that are ready, and judge queued candidates between their own. They
// count towards the night that is under way, which the caller ends. They throw Error where the
// provider, the harness or the disk cannot go on; the run can be resumed after that.
namespace autokernel {

inline constexpr const char* kSweepProvider = "sweep";
inline constexpr const char* kTuneProvider = "tune";
inline constexpr const char* kStepsProvider = "steps";

struct Models {
  Provider& researcher;
  std::string provider_name;
  Provider* helper = nullptr;       ///< Writes the digest, if there is to be one.
  std::string settings_hash = "-";  ///< For NightCount::answered_by.
};

/// What one night is spent on. Its labs are siblings, and there is at least one.
struct Agenda {
  struct Item {
    Lab* lab = nullptr;
    /// What there is still to gain here, in any unit that the items share.
    std::function<double()> stake = [] { return 1.0; };
    /// Is told why, if the night goes on without this item.
    std::function<void(const std::string&)> on_set_aside = [](const std::string&) {};
  };

  Agenda(Lab& lab) : account(lab.run()), items(1) { items.front().lab = &lab; }
  Agenda(Account account, std::vector<Item> items)
      : account(std::move(account)), items(std::move(items)) {}

  Account account;
  std::vector<Item> items;
};

/// Runs experiments that a model proposes.
Ending search_with_model(const Agenda& agenda, const Models& models, const Limits& limits);

/// Runs experiments that change one knob each.
Ending search_knobs(const Agenda& agenda, const Limits& limits);

/// What an assignment has to allow for, beside the run's records.
struct Circumstances {
  std::vector<Experiment> under_way;  ///< The drafts of the run's other experiments.
  bool is_alone = true;               ///< Or others may start before this one ends.
  bool only_improves = false;  ///< For a reply that will be taken as a change to the best kernel.
};

/// What a model is to try next. It follows from the records, so it survives a restart.
Assignment next_assignment(const Run& run, const Circumstances& circumstances = {});

/// For a user who chooses the kernel: that of `base`, or else the best. Throws Error if that
/// experiment has none.
Assignment assignment_on(const Run& run, std::optional<int> base);

/// Whether a model has answered well under these settings in the night that is under way.
bool has_answered_tonight(const Account& account, const std::string& settings_hash);

/// How many of the replies that `unused` serves first the runs have received from this provider
/// before. They are known by their content, so the folder may have been moved or added to.
int count_replies_used(const Account& account, Provider& unused, const std::string& provider_name);

}  // namespace autokernel
