#include "scheduler.hpp"

#include <algorithm>
#include <exception>
#include <future>
#include <list>
#include <utility>

#include "autokernel/search/queue.hpp"
#include "autokernel/support/error.hpp"
#include "prospects.hpp"

namespace autokernel {
namespace {

/// Every step of a job wakes the scheduler. What `try` or `replay` leaves in the folder cannot:
/// they may run on another host of a shared file system, of which inotify sees nothing.
constexpr Seconds kLookAtFolder{0.25};

/// The ideas and knob values that have been tried since one paid.
int misses_in_a_row(const Run& run) {
  int misses = 0;
  const std::span<const Experiment> all = run.since_baseline();
  for (auto last = all.rbegin(); last != all.rend() && !has_paid(*last); ++last)
    misses += has_tried_an_idea(*last) || last->provider == kSweepProvider ? 1 : 0;
  return misses;
}

class Scheduler {
 public:
  Scheduler(const Agenda& agenda, Meter& meter,
            const std::function<std::unique_ptr<Searcher>(Lab&)>& make_searcher)
      : meter_(meter), first_lab_(*agenda.items.at(0).lab), baton_(first_lab_.baton()) {
    for (const Agenda::Item& item : agenda.items)
      fronts_.push_back({&item, make_searcher(*item.lab)});
  }

  Ending run() {
    const Finally stop_the_rest([&] {
      if (ended_ < begun_)
        stop_threads([&] { baton_.wait_until([&] { return ended_ == begun_; }); });
    });
    for (;;) {
      for (Front& front : fronts_) {
        if (!failure_ && front.is_open)
          attempt(front, [&] { judge_queued_candidates(*front.item->lab); });
      }
      if (failure_) std::rethrow_exception(failure_);
      const auto [front, next] = choose();
      if (!next.job && ended_ == begun_ && meter_.parked() > 0) return Ending::awaiting_replies;
      if (next.ending && ended_ == begun_) {
        const std::string dead_end = front->searcher->dead_end();
        if (next.ending != Ending::model_failures || dead_end.empty()) return *next.ending;
        throw Error("{}", dead_end);
      }
      throw_if_stopped();
      if (next.job) {
        start(*front, next.job);
      } else {
        idle();
      }
    }
  }

 private:
  struct Front {
    const Agenda::Item* item = nullptr;
    std::unique_ptr<Searcher> searcher;
    double prospect = 0;
    bool is_open = true;
  };

  /// The open ones, with replies that were paid for first, and then by what they are likely to
  /// gain.
  std::vector<Front*> ranked() {
    std::vector<Front*> open;
    for (Front& front : fronts_) {
      if (!front.is_open) continue;
      front.prospect = front.item->stake() *
                       hope_after(misses_in_a_row(front.item->lab->run()) +
                                  front.searcher->under_way() + front.searcher->setbacks());
      open.push_back(&front);
    }
    std::ranges::stable_sort(open, std::greater(), [](const Front* front) {
      return std::pair(front->searcher->has_paid_work(), front->prospect);
    });
    return open;
  }

  std::pair<Front*, Next> choose() {
    std::pair<Front*, Next> choice;
    for (Front* front : ranked()) {
      choice = {front, front->searcher->choose()};
      const std::optional<Ending> ending = choice.second.ending;
      const std::string dead_end = front->searcher->dead_end();
      // A model that has answered on one target and fails on another is not at fault itself.
      if (ending == Ending::model_failures && (meter_.replies() > 0 || !dead_end.empty()) &&
          set_aside(*front, dead_end.empty() ? "its replies were refused or failed." : dead_end)) {
        continue;
      }
      if (ending != Ending::out_of_knob_values) break;
    }
    return choice;
  }

  /// False for the last one that is open.
  bool set_aside(Front& front, const std::string& why) {
    if (!front.is_open) return true;
    if (std::ranges::count(fronts_, true, &Front::is_open) == 1) return false;
    front.is_open = false;
    front.item->on_set_aside(why);
    return true;
  }

  void attempt(Front& front, const std::function<void()>& work) {
    try {
      try {
        work();
      } catch (const Unreachable&) {
        throw;
      } catch (const Error& error) {
        if (!set_aside(front, error.what())) throw;
      }
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  void start(Front& front, const std::function<void()>& job) {
    threads_.remove_if([](const std::future<void>& thread) {
      return thread.wait_for(Seconds(0)) == std::future_status::ready;
    });
    threads_.push_back(std::async(std::launch::async, [this, &front, job] {
      const std::lock_guard held(baton_);
      ++begun_;
      attempt(front, job);
      ++ended_;
    }));
    // The next choice sees what this job has taken on.
    baton_.wait_until([&, before = begun_] { return begun_ > before; });
  }

  void idle() {
    int requests = 0;
    for (const Front& front : fronts_) requests += front.searcher->requests();
    first_lab_.observer().idle(first_lab_.is_judging() ? 0 : requests, meter_.budget().spent().usd);
    baton_.wait_at_most(kLookAtFolder);
  }

  Meter& meter_;
  Lab& first_lab_;
  Baton& baton_;
  std::vector<Front> fronts_;
  int begun_ = 0;
  int ended_ = 0;
  std::exception_ptr failure_;
  std::list<std::future<void>> threads_;
};

}  // namespace

Ending schedule(const Agenda& agenda, Meter& meter,
                const std::function<std::unique_ptr<Searcher>(Lab&)>& make_searcher) {
  try {
    return Scheduler(agenda, meter, make_searcher).run();
  } catch (const Stopped&) {
    return meter.cause_of_stop();
  }
}

}  // namespace autokernel
