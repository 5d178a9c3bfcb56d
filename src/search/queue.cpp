#include "autokernel/search/queue.hpp"

#include <chrono>

#include "autokernel/agent/experiment.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr const char* kTryProvider = "try";
constexpr std::string_view kTicketPrefix = "try-";

}  // namespace

std::string queue_candidate(const Run& run, const fs::path& path, std::optional<int> base) {
  Journal journal = assignment_on(run, base).start;
  journal.draft.provider = journal.draft.model = kTryProvider;
  journal.draft.aim.clear();
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
    journal.kernel = read_kernel_folder(path);
    journal.draft.hypothesis = "A kernel folder from the user.";
  } else if (is_source_file(path) && fs::exists(path, unreadable)) {
    journal.kernel = read_kernel_file(
        path, journal.kernel ? *journal.kernel : rebuild_kernel(run, journal.origin));
    journal.draft.hypothesis = "A source file from the user.";
  } else {
    journal.exchanges.push_back({.reply = read_text(path, kReplyLimitBytes)});
    if (trim(journal.exchanges.back().reply).empty()) {
      throw Error("{} is empty. Give a diff, a saved reply, a kernel.cu or a kernel's folder.",
                  path.string());
    }
  }
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  journal.draft.ticket = fmt::format("{}{}-{:04x}", kTicketPrefix,
                                     now / std::chrono::microseconds(1), random_seed() >> 48);
  write_journal(pending_folder(run.folder, journal.draft.ticket), journal);
  return journal.draft.ticket;
}

bool is_queued(const fs::path& run_folder, const std::string& ticket) {
  return !pending_slots(run_folder, ticket).empty();
}

void withdraw_candidate(const fs::path& run_folder, const std::string& ticket) {
  std::error_code ignored;
  fs::remove_all(pending_folder(run_folder, ticket), ignored);
}

const Experiment& judge_candidate(Lab& lab, const std::string& ticket) {
  Candidate candidate{read_journal(pending_folder(lab.run().folder, ticket)), ticket};
  if (!candidate.exchanges.empty()) {
    return *run_experiment(lab, std::move(candidate));
  }
  // Nothing says what a whole kernel was written for.
  candidate.if_overtaken = Candidate::IfOvertaken::judge_as_it_is;
  return *lab.submit(candidate);
}

void judge_queued_candidates(Lab& lab) {
  lab.heed_retractions();
  for (const std::string& ticket : pending_slots(lab.run().folder, kTicketPrefix)) {
    judge_candidate(lab, ticket);
  }
}

}  // namespace autokernel
