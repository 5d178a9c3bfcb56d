// The C interface: refuses whatever the kernel's contract does not cover, and launches the rest.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "launcher.cuh"
#include "paged_attn.h"

namespace {

using namespace ak::host;
using std::to_string;

constexpr int kElementBytes = sizeof(ak::Element);
constexpr int kRowAlignmentBytes = 16;

int64_t within(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return value;
  refuse(std::string(name) + " is " + to_string(value) + ". Here the kernel takes " +
         to_string(least) + " to " + to_string(most) + '.');
}

float positive(const char* name, double value) {
  if (value >= 1e-18 && value <= 1e18) return static_cast<float>(value);
  refuse(std::string(name) + " is " + to_string(value) + ". The kernel takes 1e-18 to 1e18.");
}

int64_t row_stride(const char* name, int64_t stride) {
  if (within(name, stride, 0, 1LL << 39) * kElementBytes % kRowAlignmentBytes == 0) return stride;
  refuse(std::string(name) + " is " + to_string(stride) +
         ". Rows start on 16-byte boundaries, so use a multiple of 8.");
}

int window(const char* name, int64_t keys) {
  return keys == -1 ? ak::kUnlimited
                    : std::min<int64_t>(within(name, keys, -1, INT64_MAX), ak::kUnlimited);
}

class CheckedCall {
 public:
  explicit CheckedCall(const paged_attn_problem& given) {
    std::memset(&shape_, 0, sizeof shape_);  // Plans are found by these bytes, padding included.
    set_sizes(given);
    ak::Problem& problem = shape_.problem;
    problem.window_left = window("window_left", given.window_left);
    problem.window_right = window("window_right", given.window_right);
    problem.has_sinks = given.sinks != nullptr;
    problem.scale = positive("scale", given.scale);
    problem.softcap = given.softcap == 0 ? 0 : positive("softcap", given.softcap);

    ak::QueryLayout& q = problem.q_layout;
    q.token = row_stride("q_token_stride", given.q_token_stride);
    q.head = row_stride("q_head_stride", given.q_head_stride);
    q.first = place(ak::Tensor::q, given.q, kElementBytes,
                    (given.tokens - 1.0) * q.token + (ak::kQHeads - 1.0) * q.head + ak::kHeadDim);
    problem.k_layout = place_cache(ak::Tensor::k, given.k, given);
    problem.v_layout = place_cache(ak::Tensor::v, given.v, given);
    const int64_t stride = within("table_stride", given.table_stride, 0, 1LL << 39);
    problem.table_layout = {place(ak::Tensor::page_table, given.page_table, 4,
                                  (given.batch - 1.0) * stride + given.table_width),
                            stride};

    const double rows = 1.0 * given.tokens * ak::kQHeads;
    set(ak::Tensor::q_starts, given.q_starts, 4.0 * (given.batch + 1));
    set(ak::Tensor::kv_lens, given.kv_lens, 4.0 * given.batch);
    // Without sinks, the kernel does not read them.
    set(ak::Tensor::sinks,
        problem.has_sinks ? static_cast<const void*>(given.sinks) : given.kv_lens,
        4.0 * ak::kQHeads);
    set(ak::Tensor::out, given.out, rows * ak::kHeadDim * kElementBytes);
    set(ak::Tensor::lse, given.lse, 4 * rows);
    // One that nobody asked for goes to the start of scratch.
    if (given.lse != nullptr) return;
    lse_bytes_ = ak::ceil_div(static_cast<size_t>(4 * rows), kScratchAlignmentBytes) *
                 kScratchAlignmentBytes;
  }

  size_t scratch_bytes() const { return lse_bytes_ + Launcher::current().scratch_bytes(shape_); }

  void launch(void* scratch, size_t bytes, void* stream) {
    if (lse_bytes_ > 0) {
      check_address("scratch", scratch, kScratchAlignmentBytes);
      within("scratch_bytes", bytes, scratch_bytes(), INT64_MAX);
      tensors_[static_cast<int>(ak::Tensor::lse)] = scratch;
    }
    forward(shape_, tensors_, static_cast<char*>(scratch) + lse_bytes_, bytes - lse_bytes_, stream);
  }

 private:
  // Kernels count rows, and the keys of a batch in steps, in 32 bits.
  void set_sizes(const paged_attn_problem& given) {
    ak::Problem& problem = shape_.problem;
    problem.batch = within("batch", given.batch, 1, 1 << 22);
    problem.tokens = within("tokens", given.tokens, 1, (1 << 30) / ak::kQHeads);
    problem.max_q_len = std::min(within("max_q_len", given.max_q_len, 1, INT64_MAX), given.tokens);
    within("pages", given.pages, 1, INT32_MAX);
    const int64_t width = within("table_width", given.table_width, 1, INT32_MAX);
    problem.page_size = width == 1 ? ak::kUnlimited : within("page_size", given.page_size, 1, 1024);
    const int64_t most_keys = std::min<int64_t>(ak::kUnlimited, (1LL << 35) / given.batch);
    const int64_t room = width * problem.page_size;
    const uint64_t keys = within("max_kv_len", std::min(given.max_kv_len, room), 1, most_keys);
    // Rounded up, so that one plan serves many steps.
    problem.max_kv_len =
        std::min<int64_t>({static_cast<int64_t>(std::bit_ceil(keys)), room, most_keys});
  }

  void set(ak::Tensor tensor, const void* address, double bytes) {
    tensors_[static_cast<int>(tensor)] = address;
    shape_.tensor_bytes[static_cast<int>(tensor)] = bytes;
  }

  // A kernel's tensors start on 128-byte boundaries. Returns how many elements later this one does.
  long long place(ak::Tensor tensor, const void* address, int element_bytes, double elements) {
    check_address(kTensorNames[static_cast<int>(tensor)], address,
                  tensor == ak::Tensor::page_table ? element_bytes : kRowAlignmentBytes);
    const int skipped = reinterpret_cast<uintptr_t>(address) % kTensorAlignmentBytes;
    set(tensor, static_cast<const char*>(address) - skipped, skipped + elements * element_bytes);
    return skipped / element_bytes;
  }

  ak::CacheLayout place_cache(ak::Tensor tensor, const paged_attn_cache& cache,
                              const paged_attn_problem& given) {
    ak::CacheLayout layout{.sequence = row_stride("sequence_stride", cache.sequence_stride),
                           .page = row_stride("page_stride", cache.page_stride),
                           .slot = row_stride("slot_stride", cache.slot_stride),
                           .head = row_stride("head_stride", cache.head_stride)};
    layout.first = place(tensor, cache.data, kElementBytes,
                         (given.batch - 1.0) * layout.sequence + (given.pages - 1.0) * layout.page +
                             (std::max<int64_t>(given.page_size, 1) - 1.0) * layout.slot +
                             (ak::kKvHeads - 1.0) * layout.head + ak::kHeadDim);
    layout.end = std::min(shape_.tensor_bytes[static_cast<int>(tensor)] / kElementBytes, 0x1p62);
    return layout;
  }

  Shape shape_;
  const void* tensors_[kTensorCount];
  size_t lse_bytes_ = 0;
};

}  // namespace

const paged_attn_info* paged_attn_describe() {
  static constexpr paged_attn_info kInfo{ak::kQHeads, ak::kKvHeads, ak::kHeadDim,
                                         ak::kFp16,   kCapability,  kKernelHash};
  return &kInfo;
}

paged_attn_status paged_attn_scratch_bytes(const paged_attn_problem* problem, size_t* bytes) {
  return status_of([&] {
    required("bytes", bytes) = CheckedCall(required("problem", problem)).scratch_bytes();
  });
}

paged_attn_status paged_attn_forward(const paged_attn_problem* problem, void* scratch,
                                     size_t scratch_bytes, void* stream) {
  return status_of(
      [&] { CheckedCall(required("problem", problem)).launch(scratch, scratch_bytes, stream); });
}
