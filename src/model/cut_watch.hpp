#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "autokernel/conversation/conversation.hpp"

namespace autokernel::model {

/// Some servers cut a prompt that does not fit and report no error, so only its count shows it.
class CutWatch {
 public:
  /// Takes note of the server's count. If the prompt was cut, returns a length that would fit.
  std::optional<std::size_t> fitting_bytes(const Prompt& prompt, std::size_t counted);

 private:
  std::map<std::size_t, std::size_t> bytes_by_count_;  ///< Of the first prompt with each count.
};

}  // namespace autokernel::model
