#pragma once

#include <future>
#include <list>
#include <stop_token>
#include <vector>

#include "autokernel/judge/build.hpp"

namespace autokernel {

/// Keeps the last few builds, since a parent comes back for every experiment, and builds ahead.
/// What it is given must outlive it.
class BuildCache {
 public:
  BuildCache(const Target& target, const Machine& machine, const JudgeOptions& options)
      : target_(target), machine_(machine), options_(options) {}

  KernelBuild build(const SourceTree& kernel);

  /// See Judge::prepare.
  void prepare(const std::vector<SourceTree>& kernels);

 private:
  struct Ahead {
    ~Ahead() { cancel.request_stop(); }

    std::string hash;
    std::stop_source cancel;
    std::future<KernelBuild> build;
  };

  KernelBuild take_or_build(const SourceTree& kernel, const std::string& hash);

  const Target& target_;
  const Machine& machine_;
  const JudgeOptions& options_;
  std::list<std::pair<std::string, KernelBuild>> kept_;  ///< By hash, the latest used last.
  std::list<Ahead> ahead_;
};

}  // namespace autokernel
