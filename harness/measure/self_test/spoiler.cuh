// Follows a target's target.cu in its self-test.

// Copies a tensor to `result`, times the float whose bits are `value`.
extern "C" __global__ void autokernel_copy_scaled(const ak::SpanRequest span) {
  const float factor = __uint_as_float(static_cast<unsigned>(span.value));
  const ak::Floats from(span);
  ak::Floats to = from;
  to.data = reinterpret_cast<char*>(span.result);
  for (long long i = ak::grid_thread(); i < from.count; i += ak::grid_threads())
    to.set(i, from[i] * factor);
}
