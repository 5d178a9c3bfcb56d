#include "autokernel/core/peers.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace autokernel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PeerTiming, size, peer, us)

void to_json(nlohmann::json& json, const PeerTimes& times) {
  json = {{"pytorch", times.pytorch}, {"timings", times.timings}, {"failures", times.failures}};
}

void from_json(const nlohmann::json& json, PeerTimes& times) {
  times = {json.at("pytorch"), json.at("timings"), json.at("failures")};
}

void to_json(nlohmann::json& json, const Standing& standing) {
  json = {{"ratio", standing.ratio}};
  for (const SizeStanding& size : standing.sizes) {
    json["sizes"][size.name] = {{"scored", size.scored}, {"us", size.us},
                                {"peer", size.peer},     {"peer_us", size.peer_us},
                                {"ratio", size.ratio()}, {"use_ours", size.wins()}};
  }
}

const SizeStanding* Standing::at(const std::string& size) const {
  const auto found = std::ranges::find(sizes, size, &SizeStanding::name);
  return found == sizes.end() ? nullptr : &*found;
}

std::optional<Standing> compare_with_peers(const std::vector<SizeTiming>& sizes,
                                           const PeerTimes& times) {
  Standing standing;
  double log_sum = 0;
  double weights = 0;
  for (const SizeTiming& size : sizes) {
    const PeerTiming* fastest = nullptr;
    for (const PeerTiming& timing : times.timings) {
      if (timing.size != size.name || !(timing.us > 0)) continue;
      if (fastest == nullptr || timing.us < fastest->us) fastest = &timing;
    }
    if (fastest == nullptr || !(size.candidate_us > 0)) continue;
    standing.sizes.push_back(
        {size.name, size.scored, *size.candidate_us, fastest->peer, fastest->us});
    if (!size.scored) continue;
    log_sum += size.weight * std::log(standing.sizes.back().ratio());
    weights += size.weight;
  }
  if (weights == 0) return std::nullopt;
  standing.ratio = std::exp(log_sum / weights);
  return standing;
}

}  // namespace autokernel
