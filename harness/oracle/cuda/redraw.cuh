// Follows a Python target's target.cu.

template <typename Element>
__device__ void autokernel_redraw_as(const ak::RedrawRequest& request) {
  const uint64_t seed = ak::random_bits(request.span.value, blockIdx.y);
  const auto* pool = reinterpret_cast<const Element*>(request.pool);
  Element* values = ak::begin_of<Element>(request.span);
  const long long count = request.span.bytes / request.element_bytes;
  for (long long i = ak::grid_thread(); i < count; i += ak::grid_threads()) {
    values[i] = pool[(ak::random_bits(seed, i) >> 32) * request.pool_elements >> 32];
  }
}

// Fills each copy of a tensor with values picked from a pool, which costs Python nothing.
extern "C" __global__ void autokernel_redraw(const ak::RedrawRequest request) {
  if (request.element_bytes == 1) autokernel_redraw_as<uint8_t>(request);
  if (request.element_bytes == 2) autokernel_redraw_as<uint16_t>(request);
  if (request.element_bytes == 4) autokernel_redraw_as<uint32_t>(request);
}
