#pragma once

#include <stdint.h>

// The target's describe(). Its types are compiled apart from CUDA's, so they cross as bytes.
// `problem` is an ak::Problem, and `spans` has room for the bytes of each tensor.
void describe_on_host(const int64_t* fields, void* problem, double* spans, int tensors);
