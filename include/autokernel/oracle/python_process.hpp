#pragma once

#include <sys/types.h>

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

#include "autokernel/core/machine.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// As PyTorch names it.
std::string torch_device(DeviceId device);

/// Throws Error if Target::python is empty.
void require_python_consent(const std::string& python);

/// The user's Python, running a module of src/torch. It is idle between questions. Start it only in
/// a worker: that has no keys to pass on, and a deadline that ends them both.
class PythonProcess {
 public:
  /// The module's main() finds a folder with `files` in sys.argv[-1]. Throws Error.
  PythonProcess(const std::string& python, const std::string& module, const SourceTree& files);
  ~PythonProcess();
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;

  /// Throws Error if the answer is {"error": text}, or if Python has ended.
  nlohmann::json ask(const nlohmann::json& request);

  /// At least that much memory, which Python can map too. Growing it may move it.
  std::span<char> shared_memory(std::size_t bytes);

 private:
  [[noreturn]] void report_end();

  std::string python_;
  TemporaryFolder folder_;
  pid_t pid_ = -1;
  int socket_ = -1;
  int memory_file_ = -1;
  std::span<char> memory_;
};

}  // namespace autokernel
