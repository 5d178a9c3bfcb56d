#include "autokernel/store/lessons.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "autokernel/store/figures.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kMostRunsRemembered = 8;
constexpr std::size_t kMostLessons = 200;
constexpr std::size_t kLessonPartBytes = 240;

/// An edit that did not apply or compile says nothing about its idea.
bool teaches(const Experiment& experiment) {
  return experiment.has_diff() && experiment.status != Status::duplicate &&
         experiment.status != Status::compile_error && !experiment.hypothesis.empty();
}

std::string lesson_of(const Experiment& experiment) {
  const auto part = [](std::string_view label, const std::string& text) {
    return text.empty() ? "" : std::string(label) + shorten(single_line(text), kLessonPartBytes);
  };
  return fmt::format("{}:{}{}{}", to_string(experiment.status), part(" ", experiment.hypothesis),
                     part(" Outcome: ", experiment.reason), part(" Note: ", experiment.note));
}

}  // namespace

std::vector<Lessons> lessons_of(const Run& run) {
  const Experiment& first = run.experiments.front();
  Lessons own{
      .run_id = sha256(fmt::format("{} {} {}", first.utc, first.seconds, run.info.target_hash)),
      .source =
          fmt::format("{} from {}, on {}", describe_target(run.info.target, run.info.parameters),
                      run.info.from, run.since_baseline().front().machine.name)};
  for (const std::string& line : split_lines(run.digest.text)) {
    if (!trim(line).empty()) own.entries.push_back("digest: " + single_line(line));
  }
  // Ideas before knob values, which a sweep can try again for nothing.
  for (const bool is_idea : {true, false}) {
    for (auto next = run.experiments.rbegin(); next != run.experiments.rend(); ++next) {
      if (teaches(*next) && next->attempts.empty() != is_idea)
        own.entries.push_back(lesson_of(*next));
    }
  }
  own.entries.resize(std::min(own.entries.size(), kMostLessons));
  return own.entries.empty() ? run.lessons : merge_lessons(run.lessons, {own});
}

std::vector<Lessons> merge_lessons(std::vector<Lessons> known, const std::vector<Lessons>& more) {
  for (const Lessons& lessons : more) {
    std::erase_if(known, [&](const Lessons& old) { return old.run_id == lessons.run_id; });
    known.push_back(lessons);
    if (known.size() > kMostRunsRemembered) known.erase(known.begin());
  }
  return known;
}

}  // namespace autokernel
