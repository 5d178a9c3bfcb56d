#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autokernel/conversation/conversation.hpp"
#include "autokernel/lab/lab.hpp"

// What a model can do to a kernel before it submits it. The tools see public sizes only, open no
// file, and decide nothing.
namespace autokernel {

/// The same for every run, so that a prompt's cache holds.
const std::vector<ToolSpec>& tool_specs();

/// How to work with the tools, for a system prompt.
const std::string& tools_guide();

inline constexpr std::size_t kToolResultBytes = 24 << 10;

struct Submission {
  std::string hypothesis;  ///< Never empty.
  std::string note;
};

struct ToolResult {
  std::string text;  ///< Printable, never empty, and at most kToolResultBytes.
  /// The call was not carried out. A kernel that fails to compile or is wrong is no error.
  bool is_error = false;
  /// Set by `submit`: the caller is to put Workbench::kernel through Lab::submit.
  std::optional<Submission> submission;
};

struct WorkbenchExtras {
  SourceTree documents;  ///< More for `read` to show.
  bool uses_nsight = true;
  int origin = 0;  ///< The experiment that was the best when this one began.
};

/// One experiment's working copy of a kernel, which is in memory only, and the tools around it.
class Workbench {
 public:
  /// `start` is the kernel that the experiment stems from. `kernel` is the same at first, and after
  /// a kill it is the last value of `kernel()`. There is no other state.
  Workbench(Lab& lab, SourceTree start, SourceTree kernel, WorkbenchExtras extras = {})
      : lab_(lab),
        start_(std::move(start)),
        kernel_(std::move(kernel)),
        extras_(std::move(extras)) {}

  /// `arguments` is the JSON text as the model sent it. Needs the baton, and gives it up while it
  /// waits. Only Stopped is thrown: whatever else goes wrong is a result.
  ToolResult call(std::string_view name, std::string_view arguments);

  /// Only `edit` changes it.
  const SourceTree& kernel() const { return kernel_; }

 private:
  Lab& lab_;
  SourceTree start_;
  SourceTree kernel_;
  WorkbenchExtras extras_;
};

}  // namespace autokernel
