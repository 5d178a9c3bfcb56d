#include "autokernel/loop/judge_pool.hpp"

#include <algorithm>
#include <exception>

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

constexpr Seconds kRestAfterFailure{60};
constexpr Seconds kStopCheckInterval{0.05};

}  // namespace

JudgePool::JudgePool(const std::vector<Worker>& workers, Notice notice)
    : notice_(std::move(notice)) {
  for (const Worker& worker : workers) seats_.push_back({worker});
}

Verdict JudgePool::ask(const std::function<Verdict(Judge&)>& call) {
  std::vector<Seat*> tried;
  std::exception_ptr outage;
  for (Seat* seat = borrow(tried);;) {
    try {
      Verdict verdict = call(*seat->worker.judge);
      give_back(*seat, false);
      return verdict;
    } catch (const Error& error) {
      give_back(*seat, true);
      tried.push_back(seat);
      if (dynamic_cast<const Unreachable*>(&error) != nullptr) outage = std::current_exception();
      seat = borrow(tried);
      if (seat == nullptr && outage) std::rethrow_exception(outage);
      if (seat == nullptr) throw;
      notice_(fmt::format("{} failed, so {} takes over: {}", tried.back()->worker.name,
                          seat->worker.name, error.what()));
    } catch (...) {
      give_back(*seat, false);
      throw;
    }
  }
}

std::vector<JudgePool::Seat*> JudgePool::eligible(const std::vector<Seat*>& tried) {
  const auto is_resting = [](const Seat& seat) {
    return seat.since_failure && seat.since_failure->elapsed() < kRestAfterFailure;
  };
  const bool are_all_resting = std::ranges::all_of(seats_, is_resting);
  std::vector<Seat*> seats;
  for (Seat& seat : seats_) {
    if (std::ranges::count(tried, &seat) == 0 && (are_all_resting || !is_resting(seat))) {
      seats.push_back(&seat);
    }
  }
  return seats;
}

JudgePool::Seat* JudgePool::borrow(const std::vector<Seat*>& tried) {
  for (std::unique_lock lock(mutex_);; freed_.wait_for(lock, kStopCheckInterval)) {
    throw_if_stopped();
    const std::vector<Seat*> seats = eligible(tried);
    if (seats.empty()) return nullptr;
    const auto free = std::ranges::find(seats, false, &Seat::is_busy);
    if (free == seats.end()) continue;
    (*free)->is_busy = true;
    return *free;
  }
}

void JudgePool::give_back(Seat& seat, bool has_failed) {
  const std::lock_guard lock(mutex_);
  seat.is_busy = false;
  seat.since_failure = has_failed ? std::optional(Stopwatch()) : std::nullopt;
  freed_.notify_all();
}

}  // namespace autokernel
