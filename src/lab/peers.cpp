#include "autokernel/lab/lab.hpp"

namespace autokernel {

void Lab::time_peers(Seconds limit) {
  PeerTimes times;
  ask([&](Judge& judge) { times = judge.time_peers(limit); }, 1);
  if (times.timings.empty() && times.failures.empty()) return;
  // A second try that got less far takes nothing away.
  const std::optional<Peers>& known = run().peers;
  const std::string& card = pool_.machine().name;
  if (known && known->card == card && known->times.timings.size() > times.timings.size()) return;
  writer_.record_peers({card, utc_now(), std::move(times), limit.count()});
  write_derived([&] { writer_.write_ledger(); });
}

}  // namespace autokernel
