#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"
#include "test_python.hpp"

namespace autokernel {

/// The tests' Python with some modules imported once, however often it is started.
class WarmPython {
 public:
  explicit WarmPython(const std::string& modules)
      // NOLINTNEXTLINE(bugprone-command-processor): run_process would wait for its end.
      : server_(popen(fmt::format("exec '{}' '{}/tests/warm_python.py' '{}' {}", test_python(),
                                  AUTOKERNEL_SOURCE_DIR, path(), modules)
                          .c_str(),
                      "re"),
                pclose) {
    if (!server_ || std::fgetc(server_.get()) == EOF) throw Error("warm_python.py did not start.");
  }

  std::string path() const { return folder_.path() / "python"; }

 private:
  TemporaryFolder folder_;
  std::unique_ptr<FILE, int (*)(FILE*)> server_;
};

}  // namespace autokernel
