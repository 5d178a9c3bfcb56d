#pragma once

// Follows a target's target.cu in its self-test.

// Copies a tensor to `result`, times the float whose bits are `value`.
extern "C" __global__ void autokernel_copy_scaled(const ak::SpanRequest span) {
  const float factor = __uint_as_float(static_cast<unsigned>(span.value));
  const auto copy = [&](auto* to) {
    const auto* from = reinterpret_cast<decltype(to)>(span.begin);
    const long long count = span.bytes / static_cast<long long>(sizeof *to);
    for (long long i = ak::grid_thread(); i < count; i += ak::grid_threads()) {
      to[i] = static_cast<float>(from[i]) * factor;
    }
  };
  if (span.element == ak::Element::f32) {
    copy(reinterpret_cast<float*>(span.result));
  } else {
    copy(reinterpret_cast<__nv_bfloat16*>(span.result));
  }
}
