#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace autokernel {

/// The reply without what the model marked as its thinking. Unset if it ends inside that.
std::optional<std::string> without_thinking(std::string_view reply);

}  // namespace autokernel
