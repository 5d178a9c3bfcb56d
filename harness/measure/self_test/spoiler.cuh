// Follows a target's target.cu in its self-test.

namespace ak {

__device__ void spoil_element(const Elements& values, long long i, Spoiling how, float factor) {
  if (how == Spoiling::none) return;
  if (how == Spoiling::zero) return values.set_bits(i, 0);
  if (values.dtype == Dtype::boolean) return values.set_bits(i, values.bits(i) ^ 1);
  // One step could be a rounding the other way.
  if (!values.are_floats())
    return values.set_bits(i, values.bits(i) ^ (how == Spoiling::absurd ? 64 : 4));
  if (how == Spoiling::absurd) return values.set(i, 1e38f);
  if (fabsf(values[i]) < INFINITY) values.set(i, values[i] * factor);
}

__device__ bool is_gap(const Elements& right, const Elements& after_stale, long long i) {
  const bool has_no_such_value = right.are_floats() || right.dtype == Dtype::boolean;
  return right.bits(i) == right.filled_with(kPoisonByte) &&
         (has_no_such_value || after_stale.bits(i) == right.filled_with(kStaleByte));
}

}  // namespace ak

extern "C" __global__ void autokernel_spoil(const ak::SpoilRequest request) {
  const ak::Elements from(request.span);
  const ak::Elements right(request.span, request.right);
  const ak::Elements before(request.span, request.before);
  const ak::Elements to(request.span, request.to);
  unsigned differing = 0;
  for (long long i = ak::grid_thread(); i < from.count; i += ak::grid_threads()) {
    if (request.gaps != 0 && ak::is_gap(right, ak::Elements(request.span, request.gaps), i))
      continue;
    const bool is_updated = request.before == 0 || right.bits(i) != before.bits(i);
    const bool is_chosen =
        request.which == ak::Spoiled::all || is_updated == (request.which == ak::Spoiled::updated);
    if (!is_chosen || i < request.first || i >= request.end) {
      to.set_bits(i, right.bits(i));
      continue;
    }
    to.set_bits(i, from.bits(i));
    ak::spoil_element(to, i, request.how, request.factor);
    differing += to.bits(i) != right.bits(i);
  }
  ak::count(reinterpret_cast<unsigned*>(request.span.result), differing);
}
