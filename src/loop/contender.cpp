#include "contender.hpp"

#include "autokernel/loop/threads.hpp"
#include "merge.hpp"

namespace autokernel {
namespace {

/// Such a kernel lacks what was kept since, so its time alone would misjudge the idea.
std::string describe_conflict(const Run& run, const Experiment& draft, int origin) {
  std::string text = fmt::format(
      " It conflicts with what was kept after experiment {}, and was judged without that.", origin);
  const std::optional<double> score = run.reached_score(draft);
  if (score && origin >= run.since_baseline().front().id) {
    text += fmt::format(" That makes it about {:.2f}x over experiment {}.",
                        *score / run.at(origin).score.value_or(1), origin);
  }
  return text;
}

}  // namespace

Contender::Contender(Lab& lab, int origin, SourceTree kernel)
    : lab_(lab), origin_(origin), kernel_(std::move(kernel)) {
  start();
}

void Contender::start() {
  parent_ = lab_.run().best().id;
  const SourceTree origin_kernel = lab_.kernel_of(origin_);
  if (origin_kernel != lab_.best_kernel() && !base_) base_ = origin_;
  if (auto rebased = merge_kernels(origin_kernel, kernel_, lab_.best_kernel())) {
    kernel_ = std::move(*rebased);
    origin_ = parent_;
  }
  pending_ = lab_.compare(kernel_);
}

bool Contender::has_verdict(Seconds patience) {
  if (is_ready(pending_, patience)) verdict_ = pending_.get();
  if (pending_.valid()) return false;
  if (!lab_.is_stale(verdict_, parent_)) return true;
  start();
  return false;
}

void Contender::report(Experiment& draft) const {
  if (!draft.base) draft.base = base_;
  draft.parent = parent_;
  draft.verdict = verdict_;
  draft.status = status_of(verdict_.outcome);
  draft.reason = verdict_.reason;
  if (origin_ != parent_ && draft.last_speedup()) {
    draft.reason += describe_conflict(lab_.run(), draft, origin_);
  }
}

}  // namespace autokernel
