#pragma once

#include <cstdlib>
#include <string>

#include "autokernel/support/process.hpp"

namespace autokernel {

/// The Python that has tests/requirements.txt. scripts/test sets it up.
inline std::string test_python() {
  const char* chosen = std::getenv("AUTOKERNEL_TEST_PYTHON");
  return chosen != nullptr ? chosen : "python3";
}

/// A shell command that runs the named Python tests of a folder under tests/.
inline std::string test_python_unittest(const std::string& folder, const std::string& names) {
  const std::string tests = " '" AUTOKERNEL_SOURCE_DIR "/tests/";
  return "'" + test_python() + "'" + tests + "run_unittest.py'" + tests + folder + "' " + names;
}

/// Whether that Python has a package. It is not imported, which for torch takes seconds.
inline bool test_python_has(const std::string& package) {
  const std::string probe =
      "import sys, importlib.util as u; sys.exit(not u.find_spec(sys.argv[1]))";
  return run_process({.command = {test_python(), "-c", probe, package},
                      .environment = environment_where([](auto) { return true; })})
      .succeeded();
}

}  // namespace autokernel
