#include "autokernel/store/night.hpp"

#include <algorithm>

#include "records.hpp"

namespace autokernel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NightCount, is_under_way, seconds, usd, estimated_usd,
                                   earlier_usd, answered_by)

NightCount read_night(const Run& run) {
  const fs::path path = run.folder / kNightFile;
  if (std::error_code missing; !fs::exists(path, missing)) return {};
  try {
    auto night = read_record<NightCount>(path);
    if (std::min({night.seconds, night.usd, night.estimated_usd, night.earlier_usd}) >= 0) {
      return night;
    }
  } catch (const Error&) {
    // Recounted below.
  }
  double usd = run.digest.usage.cost_usd.value_or(0);
  for (const Experiment& experiment : run.experiments) usd += experiment.usage.cost_usd.value_or(0);
  return {.is_under_way = true, .usd = usd, .estimated_usd = usd};
}

void write_night(const fs::path& run_folder, const NightCount& night) {
  write_record(run_folder / kNightFile, night);
}

void end_night(const Run& run) {
  NightCount night = read_night(run);
  night.is_under_way = false;
  write_night(run.folder, night);
}

}  // namespace autokernel
