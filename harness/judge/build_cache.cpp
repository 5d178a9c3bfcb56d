#include "build_cache.hpp"

#include <sched.h>

#include <algorithm>

namespace autokernel {
namespace {

constexpr std::size_t kKeptBuilds = 4;
constexpr int kMostBuildsAtOnce = 4;

/// A scheduler may have granted fewer than the machine has.
int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

KernelBuild BuildCache::build(const SourceTree& kernel) {
  const std::string hash = hash_tree(kernel);
  const auto found = std::ranges::find(kept_, hash, [](const auto& entry) { return entry.first; });
  if (found != kept_.end()) {
    kept_.splice(kept_.end(), kept_, found);
    return found->second;
  }
  KernelBuild result = take_or_build(kernel, hash);
  if (result.verdict.outcome == Outcome::passed) kept_.emplace_back(hash, result);
  if (kept_.size() > kKeptBuilds) kept_.pop_front();
  return result;
}

KernelBuild BuildCache::take_or_build(const SourceTree& kernel, const std::string& hash) {
  if (const auto found = std::ranges::find(ahead_, hash, &Ahead::hash); found != ahead_.end()) {
    if (options_.on_stage) options_.on_stage("compiling");
    found->build.wait();
    std::future<KernelBuild> done = std::move(found->build);
    ahead_.erase(found);
    KernelBuild result = done.get();
    // It may have run out of time only because it shared the machine.
    if (result.verdict.outcome != Outcome::timeout) return result;
  }
  return build_kernel(target_, kernel, machine_, options_);
}

void BuildCache::prepare(const std::vector<SourceTree>& kernels) {
  // The first is finished before anything is timed, so its core is then free for the timing.
  const auto most = static_cast<std::size_t>(std::min(usable_cores(), kMostBuildsAtOnce));
  std::vector<std::string> hashes;
  for (std::size_t index = 0; index < std::min(kernels.size(), most); ++index) {
    hashes.push_back(hash_tree(kernels[index]));
  }
  ahead_.remove_if([&](const Ahead& ahead) { return std::ranges::count(hashes, ahead.hash) == 0; });
  for (std::size_t index = 0; index < hashes.size(); ++index) {
    const std::string& hash = hashes[index];
    if (std::ranges::count(ahead_, hash, &Ahead::hash) != 0 ||
        std::ranges::count(kept_, hash, [](const auto& entry) { return entry.first; }) != 0) {
      continue;
    }
    Ahead& ahead = ahead_.emplace_back();
    ahead.hash = hash;
    JudgeOptions quiet = options_;
    quiet.on_stage = nullptr;
    quiet.cancel = ahead.cancel.get_token();
    ahead.build = std::async(std::launch::async, [this, kernel = kernels[index], quiet] {
      return build_kernel(target_, kernel, machine_, quiet);
    });
  }
}

}  // namespace autokernel
