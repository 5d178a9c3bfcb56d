#pragma once

#include <stdexcept>
#include <string>

#include "my_op.h"

namespace ak::host {

// Never leaves the library: the C interface turns it into a status and a message.
struct Failure : std::runtime_error {
  Failure(my_op_status status, const std::string& message)
      : runtime_error(message), status(status) {}
  my_op_status status;
};

[[noreturn]] inline void refuse(const std::string& message) {
  throw Failure(MY_OP_INVALID_ARGUMENT, message);
}

template <typename T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) refuse(std::string(name) + " is null.");
  return *pointer;
}

inline thread_local std::string last_error;

template <typename Body>
my_op_status status_of(Body body) noexcept {
  try {
    body();
    return MY_OP_OK;
  } catch (const Failure& failure) {
    last_error = failure.what();
    return failure.status;
  } catch (const std::exception& error) {
    last_error = error.what();
    return MY_OP_CUDA_ERROR;
  }
}

}  // namespace ak::host
