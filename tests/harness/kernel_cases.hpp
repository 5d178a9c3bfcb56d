#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

#include "autokernel/edit/edit.hpp"
#include "autokernel/judge/judge.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

// The kernels under tests/kernels, for the CPU's suite and the GPU's.
namespace autokernel {

inline constexpr std::uint64_t kSeed = 20;

inline SourceTree naive() {
  return embedded_tree("kernels/gqa-attn/naive");
}

inline SourceTree edited(SourceTree tree, const std::string& from, std::string_view to,
                         const std::string& file = "kernel.cu") {
  EXPECT_THAT(tree[file], testing::HasSubstr(from));
  tree[file] = replace_all(tree[file], from, to);
  return tree;
}

/// gqa-attn with only these of the GPU's public sizes.
inline Target target_with_sizes(const std::set<std::string>& names,
                                const Parameters& parameters = {}) {
  SourceTree files = load_target("gqa-attn").files;
  auto json = nlohmann::ordered_json::parse(files["target.json"]);
  for (auto& list : json["gpu"]) {
    for (std::size_t i = list.size(); i-- > 0;) {
      if (!names.contains(list[i]["name"])) list.erase(i);
    }
  }
  files["target.json"] = json.dump();
  return parse_target(files, parameters);
}

/// Without the long prefills, where a portable kernel takes a GPU seconds for each call.
inline Target short_target(const Parameters& parameters = {}) {
  return target_with_sizes(
      {"prefill_2048", "decode_2048", "decode_16384", "decode_5001", "decode_4096_batch_16"},
      parameters);
}

/// The variable lets a copy of the binary run away from the checkout.
inline fs::path kernels_folder() {
  const char* moved = std::getenv("AUTOKERNEL_SOURCE_DIR");
  return fs::path(moved != nullptr ? moved : AUTOKERNEL_SOURCE_DIR) / "tests/kernels";
}

/// A file under tests/kernels, whose README gives the fields.
class KernelCase {
 public:
  explicit KernelCase(const std::string& name, SourceTree start = naive())
      : name_(name),
        text_(read_text(kernels_folder() / (name + ".diff"))),
        start_(std::move(start)) {}

  SourceTree kernel() const {
    const std::string base = field("Base");
    const Proposal proposal = apply_reply(text_.substr(text_.find("--- a/")),
                                          base.empty() ? start_ : KernelCase(base).kernel());
    if (!proposal.kernel) throw Error("{} no longer applies: {}", name_, proposal.error);
    return *proposal.kernel;
  }

  bool runs_on(const Machine& machine) const {
    return field("Device") != (machine.is_cpu ? "gpu" : "cpu");
  }

  void expect_verdict(Judge& judge) const {
    const Verdict verdict = verdict_of(judge);
    std::cout << fmt::format("{}: {} ({:.1f} s) {}\n", name_, to_string(verdict.outcome),
                             verdict.seconds, verdict.reason)
              << std::flush;
    EXPECT_THAT(std::string(to_string(verdict.outcome)), testing::MatchesRegex(field("Status")))
        << name_ << '\n'
        << verdict.compiler_log;
    if (verdict.outcome == Outcome::passed) return;
    ASSERT_NE(field("Reason"), "") << name_;
    EXPECT_THAT(verdict.reason, testing::ContainsRegex(field("Reason"))) << name_;
  }

 private:
  Verdict verdict_of(Judge& judge) const {
    if (field("Stage") == "bench") return judge.bench(kernel(), kSeed, false);
    if (field("Stage") == "public") return judge.study({.kernel = kernel()}, kSeed).verdict;
    return judge.check(kernel(), kSeed);
  }

  std::string field(const std::string& key) const {
    for (const std::string& line : split_lines(text_)) {
      if (line.starts_with(key + ": ")) return line.substr(key.size() + 2);
    }
    return "";
  }

  std::string name_;
  std::string text_;
  SourceTree start_;
};

/// Every folder but `endless`, whose kernels need deadlines of their own.
inline std::vector<std::string> kernel_groups() {
  std::vector<std::string> groups;
  for (const fs::directory_entry& entry : fs::directory_iterator(kernels_folder())) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && name != "endless") groups.push_back(name);
  }
  std::sort(groups.begin(), groups.end());
  return groups;
}

/// One judge takes a whole group, so that the target is compiled once.
inline void expect_group_verdicts(const std::string& group, DeviceId device) {
  const auto judge = make_judge(short_target(), {.device = device});
  const std::set<fs::path> paths(fs::directory_iterator(kernels_folder() / group), {});
  int judged = 0;
  for (const fs::path& path : paths) {
    const KernelCase kernel(group + '/' + path.stem().string());
    if (!kernel.runs_on(judge->machine())) continue;
    kernel.expect_verdict(*judge);
    ++judged;
  }
  EXPECT_GT(judged, 0);
}

inline void expect_recovery_from_crash_and_timeout(DeviceId device) {
  const auto judge = make_judge(
      short_target(), {.device = device, .call_timeout = Seconds(device.is_cpu() ? 2 : 5)});
  for (const char* name : {"memory/writes_past_the_output", "endless/spins"}) {
    KernelCase(name).expect_verdict(*judge);
  }
  const Verdict next = judge->study({.kernel = naive()}, kSeed).verdict;
  EXPECT_EQ(to_string(next.outcome), "passed") << next.reason;
}

/// The test binary is its own worker.
inline int run_tests_or_worker(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "worker") return run_worker();
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

}  // namespace autokernel
