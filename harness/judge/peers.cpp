#include "peers.hpp"

#include <algorithm>
#include <cmath>

#include "autokernel/backend/card_lock.hpp"
#include "autokernel/oracle/python_process.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/json.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// Under the patience that a worker's stage is given.
constexpr Seconds kLongestPeerRequest{170};

/// Empty for a Python target, whose peer is its own code.
std::string builtin_peers_module(const Target& target) {
  return target.is_python() ? "" : replace_all(target.name, "-", "_");
}

class PeerTimer {
 public:
  PeerTimer(const Target& target, DeviceId device, Seconds limit,
            const std::function<void()>& wait_for_card)
      : target_(target), device_(device), limit_(limit), wait_for_card_(wait_for_card) {}

  bool has_time() const { return elapsed() < limit_; }

  /// Throws Error. The next request then gets a new process, since a CUDA error lasts.
  nlohmann::json ask(const NamedSize& size, nlohmann::json request) {
    const Seconds patience = std::min(kLongestPeerRequest, limit_ - elapsed());
    request["seconds"] = std::max(1, static_cast<int>(std::ceil(patience.count())));
    request["device"] = torch_device(device_);
    request["builtin"] = builtin_peers_module(target_);
    request["size"] = target_.parameters;
    for (std::size_t i = 0; i < size.fields.size(); ++i) {
      request["size"][target_.size_fields[i]] = size.fields[i];
    }
    const Seconds start = elapsed();
    try {
      if (!python_) python_.emplace(target_.python, "autokernel_torch.peers", target_.files);
      nlohmann::json answer = python_->ask(request);
      while (answer.contains("needs_card")) {
        hold_card(answer["needs_card"]);
        answer = python_->ask(nlohmann::json::object());
      }
      return answer;
    } catch (const Error&) {
      python_.reset();
      hold_card(false);
      if (elapsed() - start < patience) throw;
      throw Error("it took over {:.0f} s.", patience.count());
    }
  }

 private:
  Seconds elapsed() const { return watch_.elapsed() - waited_; }

  void hold_card(bool is_needed) {
    if (!is_needed) return unlock_card();
    const Stopwatch waiting;
    wait_for_card_();
    waited_ += waiting.elapsed();
  }

  const Target& target_;
  const DeviceId device_;
  const Seconds limit_;
  const std::function<void()>& wait_for_card_;
  const Stopwatch watch_;
  Seconds waited_{0};
  std::optional<PythonProcess> python_;
};

/// Stops at a peer's second failure in a row, as the cause is then rarely the size.
void time_peer(PeerTimer& timer, const std::string& peer, const std::vector<NamedSize>& sizes,
               const StageReport& report, PeerTimes& times) {
  int failures_in_a_row = 0;
  for (const NamedSize& size : sizes) {
    if (!timer.has_time()) {
      times.failures.push_back(fmt::format("{} from {} on: the time is up.", peer, size.name));
      return;
    }
    report({fmt::format("timing {} at {}", peer, size.name), Culprit::machine});
    try {
      times.timings.push_back({size.name, peer, timer.ask(size, {{"peer", peer}}).at("us")});
      failures_in_a_row = 0;
    } catch (const Error& error) {
      const bool is_last = ++failures_in_a_row == 2;
      times.failures.push_back(fmt::format("{} {} {}{}: {}", peer, is_last ? "from" : "at",
                                           size.name, is_last ? " on" : "", error.what()));
      if (is_last) return;
    }
  }
}

}  // namespace

bool has_peers(const Target& target) {
  return !target.python.empty() &&
         (target.is_python() || embedded_tree("src/torch/autokernel_torch/builtin_peers")
                                    .contains(builtin_peers_module(target) + ".py"));
}

PeerTimes measure_peers(const Target& target, DeviceId device, Seconds limit,
                        const std::function<void()>& wait_for_card, const StageReport& report) {
  const SizeSet& sizes = target.sizes(device.is_cpu());
  PeerTimer timer(target, device, limit, wait_for_card);
  PeerTimes times;
  std::vector<std::string> peers;
  report({"starting PyTorch", Culprit::machine});
  try {
    const nlohmann::json answer = timer.ask(sizes.scored.front(), nlohmann::json::object());
    answer.at("pytorch").get_to(times.pytorch);
    answer.at("peers").get_to(peers);
  } catch (const Error& error) {
    // A built-in target needs no PyTorch, so it is missed only by whoever has named one.
    if (!target.is_python() && target.python == kUsualPython) return {};
    times.failures.push_back(fmt::format("PyTorch: {}", error.what()));
  }
  // What matters most comes first, since the time may run out.
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const std::string& peer : peers) time_peer(timer, peer, *list, report, times);
  }
  return times;
}

}  // namespace autokernel
