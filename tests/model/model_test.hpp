#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <thread>

#include "autokernel/model/provider.hpp"
#include "autokernel/support/error.hpp"
#include "reply_server.hpp"

namespace autokernel::model {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

inline constexpr const char* kKey = "sk-test-4f9a1c7e2b8d6053aa17";

/// Starts and ends with no provider's variables and no stop request.
class ModelTest : public ::testing::Test {
 protected:
  ModelTest() { clear_provider_variables(); }
  ~ModelTest() override {
    clear_provider_variables();
    withdraw_stop();
  }

  static void set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }
};

/// The message of the Error that `action` throws.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline void expect_prompt_stop(const std::function<void()>& action) {
  constexpr Seconds kDelay{0.1};
  const Stopwatch watch;
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(kDelay);
    request_stop();
  });
  EXPECT_THROW(action(), Stopped);
  EXPECT_LT(watch.elapsed().count(), kDelay.count() + 1);
}

}  // namespace autokernel::model
