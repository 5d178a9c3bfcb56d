// autokernel with FakeJudge behind `run` and `try`, for tests that need hundreds of experiments.
// Pass --device 0. Each judgement takes TOY_JUDGE_SECONDS, and TOY_CARD names the card.
// A second of waiting to retry takes TOY_RETRY_SECONDS, and TOY_PATIENCE_SECONDS is how long a
// reply may stall.

#include <cstdlib>

#include "autokernel/cli/command_line.hpp"
#include "search/fakes.hpp"

namespace autokernel {
namespace {

std::unique_ptr<Judge> make_toy_judge(const Target& target, JudgeOptions options) {
  if (options.launcher) return make_judge(target, std::move(options));
  auto judge = std::make_unique<FakeJudge>();
  if (const char* name = std::getenv("TOY_CARD")) judge->card.name = name;
  judge->sizes.clear();
  for (const NamedSize& size : target.gpu_sizes.scored) judge->sizes.push_back(size.name);
  if (const char* seconds = std::getenv("TOY_JUDGE_SECONDS")) {
    judge->on_call = [time = Seconds(std::stod(seconds))] { sleep_unless_stopped(time); };
  }
  return judge;
}

}  // namespace
}  // namespace autokernel

int main(int argc, char** argv) {
  autokernel::Patience patience{.retry_unit = autokernel::Seconds(0.01)};
  if (const char* seconds = std::getenv("TOY_PATIENCE_SECONDS")) {
    patience.progress = autokernel::Seconds(std::stod(seconds));
  }
  if (const char* seconds = std::getenv("TOY_RETRY_SECONDS")) {
    patience.retry_unit = autokernel::Seconds(std::stod(seconds));
  }
  return autokernel::run_command_line(argc, argv, autokernel::make_toy_judge, patience);
}
