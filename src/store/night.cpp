#include "autokernel/store/night.hpp"

#include <algorithm>

#include "records.hpp"

namespace autokernel {
namespace {

Usage recorded_usage(const Account& account) {
  Usage total;
  for (const Run* run : account.runs) {
    total += run->digest.usage;
    for (const Experiment& experiment : run->experiments) total += experiment.usage;
  }
  return total;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NightCount, is_under_way, seconds, usd, estimated_usd,
                                   earlier_usd, answered_by, model)

NightCount read_night(const Account& account) {
  const fs::path path = account.folder / kNightFile;
  if (std::error_code missing; !fs::exists(path, missing)) return {};
  const auto night = read_if_sound<NightCount>(path);
  if (night &&
      std::min({night->seconds, night->usd, night->estimated_usd, night->earlier_usd}) >= 0)
    return *night;
  const double usd = recorded_usage(account).cost_usd.value_or(0);
  return {.is_under_way = true, .usd = usd, .estimated_usd = usd};
}

void write_night(const fs::path& folder, const NightCount& night) {
  write_record(folder / kNightFile, night);
}

void end_night(const Account& account) {
  NightCount night = read_night(account);
  night.is_under_way = false;
  write_night(account.folder, night);
}

Usage account_usage(const Account& account) {
  Usage total = recorded_usage(account);
  const NightCount night = read_night(account);
  if (const double usd = night.earlier_usd + night.usd; usd > total.cost_usd.value_or(0) + 1e-6) {
    total.cost_usd = usd;
    total.is_estimate = true;
  }
  return total;
}

}  // namespace autokernel
