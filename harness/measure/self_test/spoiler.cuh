// Follows a target's target.cu in its self-test.

template <typename Element>
__device__ void autokernel_copy_scaled_as(const ak::SpanRequest& span) {
  const float factor = __uint_as_float(static_cast<unsigned>(span.value));
  const auto* from = reinterpret_cast<const Element*>(span.begin);
  auto* to = reinterpret_cast<Element*>(span.result);
  const long long count = span.bytes / static_cast<long long>(sizeof(Element));
  for (long long i = ak::grid_thread(); i < count; i += ak::grid_threads()) {
    to[i] = static_cast<float>(from[i]) * factor;
  }
}

// Copies a tensor to `result`, times the float whose bits are `value`.
extern "C" __global__ void autokernel_copy_scaled(const ak::SpanRequest span) {
  if (span.element == ak::Element::f32) {
    autokernel_copy_scaled_as<float>(span);
  } else {
    autokernel_copy_scaled_as<__nv_bfloat16>(span);
  }
}
