#include "cpu_grid.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

constexpr unsigned kWarpLanes = 32;

/// Where a stack goes on. Every shuffle switches 32 times, so this takes the compiler's own jumps:
/// swapcontext makes a system call, and the C library's jumps save and check far more.
using Place = std::array<void*, 5>;

// Seeing into a switch, GCC at -O2 keeps values across it in registers that other stacks overwrite.
#if __has_cpp_attribute(gnu::noipa)
#define AK_OPAQUE gnu::noipa
#else
#define AK_OPAQUE gnu::noinline
#endif

[[noreturn, AK_OPAQUE]] void jump_to(Place& place) {
  __builtin_longjmp(place.data(), 1);
}

[[AK_OPAQUE]] void switch_stacks(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

[[AK_OPAQUE]] void start_stack(Place& from, const ucontext_t& context) {
  if (__builtin_setjmp(from.data()) == 0) setcontext(&context);
}

/// The callee reads only its own struct's part of this, in every ABI that CUDA runs on.
template <std::size_t kBytes>
using Argument = std::array<char, kBytes>;
/// Every thread gets a copy, so only a call with many tensors pays for the longest.
using ShortArgument = Argument<512>;
using LongArgument = Argument<2560>;

struct Fiber {
  enum class State {
    ready,
    meeting_warp,
    meeting_block,
    at_barrier,
    waiting_for_launch,
    released,
    done
  };
  bool can_run() const { return state == State::ready || state == State::meeting_warp; }

  Place place{};
  State state = State::done;
  int barrier = 0;
  ak::HostIndex thread{};
};

class Scheduler {
 public:
  static Scheduler& at(std::size_t depth) {
    static std::deque<Scheduler> schedulers;
    while (schedulers.size() <= depth) schedulers.emplace_back();
    return schedulers[depth];
  }

  Scheduler() { runtime.dynamic_shared = shared_.data(); }

  void run(void* kernel, const ak::LaunchConfig& config, std::string_view argument,
           std::span<char> static_shared, std::function<void()> run_earlier) {
    running_ = this;
    run_earlier_ = std::move(run_earlier);
    kernel_ = kernel;
    is_argument_short_ = argument.size() <= short_argument_.size();
    argument.copy(short_argument_.data(), short_argument_.size());
    argument.copy(long_argument_.data(), long_argument_.size());
    const ak::HostIndex grid = runtime.grid_dim = to_index(config.grid);
    const ak::HostIndex block = runtime.block_dim = to_index(config.block);
    runtime.dynamic_shared_bytes = config.shared_bytes;
    threads_ = block.x * block.y * block.z;
    while (fibers_.size() < threads_) add_fiber();
    for (unsigned i = 0; i < threads_; ++i) fibers_[i].thread = position(i, block);
    for (long long i = 0; i < config.grid.x * config.grid.y * config.grid.z; ++i) {
      runtime.block = position(i, grid);
      // NaNs, as uninitialised shared memory might hold.
      std::memset(shared_.data(), 0xFF, config.shared_bytes);
      std::memset(static_shared.data(), 0xFF, static_shared.size());
      run_block();
    }
    finish_earlier_launch();
  }

  ak::HostRuntime runtime{
      .meet_block = [](int vote) { return instance().meet_block(vote); },
      .meet_warp = [](unsigned long long value) { return instance().meet_warp(value); },
      .meet_barrier = [](int id, int threads,
                         bool waits) { instance().meet_barrier(id, threads, waits); },
      .wait_for_launch = [] { instance().wait_for_launch(); }};

 private:
  /// The innermost that is running.
  static Scheduler& instance() { return *running_; }

  static ak::HostIndex to_index(const ak::Dim& dim) {
    return {static_cast<unsigned>(dim.x), static_cast<unsigned>(dim.y),
            static_cast<unsigned>(dim.z)};
  }

  static ak::HostIndex position(long long flat, const ak::HostIndex& shape) {
    return to_index({flat % shape.x, flat / shape.x % shape.y, flat / shape.x / shape.y});
  }

  /// Fibers and their stacks last as long as the process, so starting a thread costs one switch.
  void add_fiber() {
    constexpr std::size_t kStackBytes = 1 << 20;
    constexpr std::size_t kGuardBytes = 64 << 10;
    void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) throw Error("out of memory for the CPU device's stacks. Free some.");
    mprotect(stack, kGuardBytes, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    // Stacks that all began at the same offset in a page would share their cache sets.
    const std::size_t stagger = fibers_.size() % 64 * 832;
    context.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes - stagger};
    makecontext(&context, serve, 0);
    current_ = &fibers_.emplace_back();
    last_lane_ = current_;
    start_stack(scheduler_place_, context);
  }

  [[noreturn]] static void serve() {
    for (Scheduler& self = instance();;) {
      self.suspend(Fiber::State::done);
      if (self.is_argument_short_) {
        reinterpret_cast<void (*)(ShortArgument)>(self.kernel_)(self.short_argument_);
      } else {
        reinterpret_cast<void (*)(LongArgument)>(self.kernel_)(self.long_argument_);
      }
    }
  }

  /// Hands on to the next lane that can run, or back to the scheduler after the last.
  void suspend(Fiber::State state) {
    Fiber& leaving = *current_;
    leaving.state = state;
    Fiber* next = current_ + 1;
    while (next <= last_lane_ && !next->can_run()) ++next;
    switch_stacks(leaving.place, next <= last_lane_ ? enter(*next) : scheduler_place_);
  }

  /// Runs `first`, and after it those up to `last` that can run.
  void resume(Fiber& first, Fiber& last) {
    last_lane_ = &last;
    switch_stacks(scheduler_place_, enter(first));
  }

  Place& enter(Fiber& fiber) {
    current_ = &fiber;
    runtime.thread = fiber.thread;
    runtime.lane = (current_ - fibers_.data()) % kWarpLanes;
    return fiber.place;
  }

  int meet_block(int vote) {
    votes_ += vote != 0;
    suspend(Fiber::State::meeting_block);
    return last_votes_;
  }

  void meet_barrier(int id, int threads, bool waits) {
    const bool is_last = ++arrivals_.at(id) == threads;
    if (is_last) {
      arrivals_[id] = 0;
      for (Fiber& fiber : fibers_) {
        if (fiber.state == Fiber::State::at_barrier && fiber.barrier == id)
          fiber.state = Fiber::State::released;
      }
    }
    current_->barrier = id;
    // The last one stops too, so that its warp goes on in step.
    if (waits) suspend(is_last ? Fiber::State::released : Fiber::State::at_barrier);
  }

  void wait_for_launch() {
    if (run_earlier_) suspend(Fiber::State::waiting_for_launch);
  }

  void finish_earlier_launch() {
    if (!run_earlier_) return;
    std::exchange(run_earlier_, nullptr)();
    running_ = this;
  }

  /// Lanes that wait for the earlier launch must not miss a meeting of the others.
  void catch_up(std::span<Fiber> lanes) {
    for (Fiber& lane : lanes) {
      if (lane.state != Fiber::State::waiting_for_launch) continue;
      finish_earlier_launch();
      resume(lane, lane);
    }
  }

  /// Returns whether any thread was waiting for it.
  bool release_from_earlier_launch() {
    if (!wake(Fiber::State::waiting_for_launch)) return false;
    finish_earlier_launch();
    return true;
  }

  /// Two tables take turns, so a lane that runs ahead cannot overwrite what another has yet to
  /// read.
  const unsigned long long* meet_warp(unsigned long long value) {
    auto& lanes = lane_values_[turn_];
    lanes[runtime.lane] = value;
    suspend(Fiber::State::meeting_warp);
    return lanes.data();
  }

  /// Returns once every lane has ended or waits for the block.
  void run_warp(unsigned first) {
    const std::span lanes(&fibers_[first], std::min(kWarpLanes, threads_ - first));
    for (bool any_met = true; any_met; turn_ ^= 1) {
      const auto ready = std::ranges::find_if(lanes, &Fiber::can_run);
      if (ready != lanes.end()) resume(*ready, lanes.back());
      any_met = std::ranges::find(lanes, Fiber::State::meeting_warp, &Fiber::state) != lanes.end();
      if (any_met && run_earlier_) catch_up(lanes);
    }
  }

  /// Returns whether any thread was in that state.
  bool wake(Fiber::State state) {
    bool any = false;
    for (unsigned i = 0; i < threads_; ++i) {
      if (fibers_[i].state != state) continue;
      fibers_[i].state = Fiber::State::ready;
      any = true;
    }
    return any;
  }

  void run_block() {
    ++runtime.blocks_started;
    arrivals_ = {};
    wake(Fiber::State::done);
    do {
      do {
        for (unsigned first = 0; first < threads_; first += kWarpLanes) run_warp(first);
      } while (wake(Fiber::State::released) || release_from_earlier_launch());
      // On a card, a named barrier that never fills would hang.
      if (wake(Fiber::State::at_barrier)) __builtin_trap();
      last_votes_ = std::exchange(votes_, 0);
    } while (wake(Fiber::State::meeting_block));
  }

  static inline Scheduler* running_ = nullptr;
  std::function<void()> run_earlier_;
  void* kernel_ = nullptr;
  bool is_argument_short_ = true;
  ShortArgument short_argument_{};
  LongArgument long_argument_{};
  unsigned threads_ = 0;
  std::vector<Fiber> fibers_;
  Fiber* current_ = nullptr;
  Fiber* last_lane_ = nullptr;
  Place scheduler_place_{};
  int votes_ = 0;
  int last_votes_ = 0;
  int turn_ = 0;
  std::array<int, 16> arrivals_{};
  std::array<std::array<unsigned long long, kWarpLanes>, 2> lane_values_{};
  alignas(1024) std::array<char, kCpuSharedBytes> shared_{};
};

}  // namespace

ak::HostRuntime& host_runtime(std::size_t depth) {
  return Scheduler::at(depth).runtime;
}

void run_grid(void* kernel, const ak::LaunchConfig& config, std::string_view argument,
              std::span<char> static_shared, const Overlap& overlap) {
  Scheduler::at(overlap.depth).run(kernel, config, argument, static_shared, overlap.run_earlier);
}

}  // namespace autokernel
