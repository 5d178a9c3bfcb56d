#pragma once

#include <gmock/gmock.h>

#include "autokernel/agent/prompt.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/search/queue.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/store/night.hpp"
#include "fakes.hpp"

namespace autokernel {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using enum Status;

inline const std::string kStart = "us = 100;";

class Search : public testing::Test {
 protected:
  Search() { target_.gpu_sizes.scored = {{.name = "only"}}; }
  ~Search() override { withdraw_stop(); }

  /// As a new process would. With an empty line, a new run has no kernel.
  Verdict open(const std::string& first_line = kStart) {
    lab_.reset();
    writer_.emplace(folder_.path());
    lab_.emplace(*writer_, std::vector<Worker>{{&judge_}}, target_,
                 Observer{.notice =
                              [this](const std::string& text) {
                                const std::lock_guard lock(mutex_);
                                notices_ += text;
                              }},
                 Seconds(0));
    if (writer_->has_started()) return lab_->resume();
    return lab_->start(first_line.empty() ? SourceTree() : kernel_with(first_line), "toy");
  }

  Ending search(const Limits& limits = {}) {
    open();
    return search_with_model(*lab_, {model_, "fake", helper_}, limits);
  }

  /// From the folder, without the first baseline.
  std::vector<Status> statuses() const {
    const auto stored = read_run(folder_.path()).value();
    std::vector<Status> all;
    for (const Experiment& experiment : stored.experiments) {
      if (experiment.id > 0) all.push_back(experiment.status);
    }
    return all;
  }

  std::string queue_reply(const std::string& reply) const {
    const TemporaryFolder elsewhere;
    write_file(elsewhere.path() / "reply.md", reply);
    return queue_candidate(read_run(folder_.path()).value(), elsewhere.path() / "reply.md");
  }

  /// For a request's thread. A broken loop fails the test instead of hanging it.
  static void wait_until(const std::function<bool()>& holds) {
    for (const Stopwatch watch; !holds(); sleep_unless_stopped(Seconds(0.002))) {
      ASSERT_LT(watch.elapsed().count(), 60);
    }
  }

  void wait_for_experiment(int id) const {
    wait_until([&] { return fs::exists(folder_.path() / fmt::format("experiments/{:04}", id)); });
  }

  const Experiment& experiment(int id) const { return lab_->run().at(id); }
  std::string file(const fs::path& name) const { return read_file(folder_.path() / name); }

  TemporaryFolder folder_;
  Target target_ = load_target("gqa-attn");
  FakeJudge judge_;
  FakeProvider model_;
  Provider* helper_ = nullptr;
  std::mutex mutex_;
  std::string notices_;
  std::optional<RunWriter> writer_;
  std::optional<Lab> lab_;
};

}  // namespace autokernel
