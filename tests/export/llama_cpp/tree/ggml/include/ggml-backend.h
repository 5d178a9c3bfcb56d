#pragma once

enum Usage { GGML_BACKEND_BUFFER_USAGE_WEIGHTS, GGML_BACKEND_BUFFER_USAGE_COMPUTE };

struct Buffer {
  Usage usage = GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  bool is_host = false;
};

inline Usage ggml_backend_buffer_get_usage(Buffer* buffer) {
  return buffer->usage;
}
inline bool ggml_backend_buffer_is_host(Buffer* buffer) {
  return buffer->is_host;
}
