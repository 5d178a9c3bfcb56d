#pragma once

#include "reply_server.hpp"

namespace autokernel {

/// Fills in all that follows from the path and the body.
void read_request(RecordedRequest& request);

}  // namespace autokernel
