#include "scheduler.hpp"

#include <exception>
#include <future>
#include <list>

#include "autokernel/search/queue.hpp"

namespace autokernel {
namespace {

/// Every step of a job wakes the scheduler. What `try` or `replay` leaves in the folder cannot:
/// they may run on another host of a shared file system, of which inotify sees nothing.
constexpr Seconds kLookAtFolder{0.25};

}  // namespace

Ending schedule(Lab& lab, Meter& meter, const std::function<Next()>& choose) {
  Baton& baton = lab.baton();
  int begun = 0;
  int ended = 0;
  std::exception_ptr failure;
  const auto run_job = [&](const std::function<void()>& job) {
    const std::lock_guard held(baton);
    ++begun;
    try {
      job();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
    ++ended;
  };
  std::list<std::future<void>> threads;
  try {
    const Finally stop_the_rest([&] {
      if (ended < begun) stop_threads([&] { baton.wait_until([&] { return ended == begun; }); });
    });
    for (;;) {
      if (!failure) judge_queued_candidates(lab);
      if (failure) std::rethrow_exception(failure);
      const Next next = choose();
      if (next.ending && ended == begun) return *next.ending;
      throw_if_stopped();
      if (next.job) {
        threads.remove_if([](const std::future<void>& thread) {
          return thread.wait_for(Seconds(0)) == std::future_status::ready;
        });
        threads.push_back(std::async(std::launch::async, run_job, next.job));
        // The next choice sees what this job has taken on.
        baton.wait_until([&, before = begun] { return begun > before; });
      } else {
        lab.observer().idle(lab.is_judging() ? 0 : next.requests, meter.budget().spent().usd);
        baton.wait_at_most(kLookAtFolder);
      }
    }
  } catch (const Stopped&) {
    return meter.cause_of_stop();
  }
}

}  // namespace autokernel
