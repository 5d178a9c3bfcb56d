#pragma once

#include <cstdio>

#define GGML_LOG_INFO(...) std::fprintf(stderr, "info: " __VA_ARGS__)
#define GGML_LOG_WARN(...) std::fprintf(stderr, "warning: " __VA_ARGS__)
#define GGML_LOG_ERROR(...) std::fprintf(stderr, "error: " __VA_ARGS__)
