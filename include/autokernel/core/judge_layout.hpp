#pragma once

// What the harness and its own device code pass each other. Candidates never see this file.
namespace ak {

using Address = unsigned long long;

constexpr int kMaxTensors = 64;
constexpr int kMaxScalars = 16;
constexpr int kMaxSizeFields = 24;
constexpr int kMaxFamilies = 32;

// A target's own structs, as the bytes that the harness carries around.
struct SizeFields {
  long long values[kMaxSizeFields];
};
struct ProblemBytes {
  long long words[32];
};

// A tensor is `pieces` runs of `bytes`, with unmapped memory between them.
struct Extent {
  long long bytes = 0;
  long long pieces = 1;
  long long piece_stride_bytes = 0;  // A multiple of 2 MiB.
  // Of an output: all the gaps that its strides leave. Of a tensor that is updated in place: how
  // much of it every call leaves as it was, at least.
  long long unused_bytes = 0;
};

struct Description {
  Extent tensors[kMaxTensors];
  double operations = 0;
  double bytes = 0;     // The least that a call must read and write.
  int hard_rounds = 0;  // How many sets of inputs cover every input family.
};

struct DescribeResult {
  Description description;
  ProblemBytes problem;
  int problem_bytes;
};

struct DescribeRequest {
  Address sizes;
  Address results;
  long long count;
};

struct HiddenSizeRequest {
  unsigned long long seed;
  int index;
  int small;
  Address result;
};

struct Findings {
  int worst_error_bits[kMaxFamilies];  // Floats that are not negative order like their bits.
  unsigned rows_checked;
  unsigned rows_wrong;
  int first_wrong_from_end;  // In thousandths of the output, so that all fields start at zero.
  int last_wrong;
  unsigned unwritten;
  unsigned not_finite;
  unsigned overwritten;
  unsigned dirty_counters;
  unsigned unrepeatable;
  unsigned disturbed;  // Tensors that changed in more places than a call updates.
  unsigned written_early;
  unsigned long long wrong_tensors;  // A bit for each, if the oracle can tell.
};

constexpr int kPlainRound = -1;

// Block row y works on the y-th copy of the tensors.
struct TrialRequest {
  SizeFields size;
  ProblemBytes problem;
  Address tensors[kMaxTensors];
  Address before[kMaxTensors];  // As `tensors`, but what was updated in place is as it was filled.
  long long copy_stride_bytes[kMaxTensors];
  double scalars[kMaxScalars];
  unsigned long long seed;
  unsigned long long seed_step;  // From copy to copy; 0 gives all the same inputs.
  int round;
  int thorough;
  Address findings;
};

// What each warp of the kernel that measures the tensor cores computes.
constexpr long long kTensorOperationsPerWarp = 1 << 24;

enum class Dtype : int { bf16, f16, f32, e4m3, e5m2, i8, i16, i32, i64, u8, boolean };

// A run of memory for one of the scanning kernels; `value` means what that kernel says.
struct SpanRequest {
  Address begin;
  long long bytes;
  long long copy_stride_bytes;
  unsigned long long value;
  Dtype dtype;
  Address result;
};

// Outputs start as this byte, which makes a NaN in every float format, or else as a finite value.
constexpr unsigned char kPoisonByte = 0xFF;
constexpr unsigned char kStaleByte = 0x3C;

// A tensor that a call has written.
struct ScanRequest {
  SpanRequest span;  // Its result is the Findings.
  Address earlier;   // Laid out alike; what it holds is up to the scanning kernel. May be 0.
  bool may_be_infinite;
  Address changed;  // A 64-bit count.
};

// Memory that holds a decoy until the real values are delivered, in multiples of 16 bytes.
struct LateSpan {
  Address live;
  Address decoy;
  Address real;
  long long bytes;
};

struct DeliveryRequest {
  Address spans;
  int span_count;
  Address written_early;
};

enum class Spoiling : int { none, zero, perturb, absurd };

// Which elements of a tensor that is updated in place the self-test spoils.
enum class Spoiled : int { all, updated, untouched };

// Writes `to`: the span's elements from `first` to before `end` spoiled, and others from `right`.
struct SpoilRequest {
  SpanRequest span;  // Its result counts the elements that then differ from the right ones.
  Address right;
  Address before;
  Address to;
  // 0 unless it is an output with gaps, which are poison in `right` and are left alone. An integer
  // may rightly equal poison, so its gaps are also stale here, in the result of a call on stale
  // outputs.
  Address gaps;
  Spoiling how;
  Spoiled which;
  float factor;
  long long first;
  long long end;
};

// The span's value is the seed.
struct RedrawRequest {
  SpanRequest span;
  Address pool;
  long long pool_elements;
  int element_bytes;
};

enum class TwistKind : int { set, scale, give_sign };

// What is done to a random one in `one_in` runs of a tensor's values.
struct ValueChange {
  TwistKind kind;
  float value;
  long long run_elements = 1;
  int one_in = 1;
};

struct TwistRequest {
  SpanRequest span;  // Its value is the seed.
  ValueChange change;
};

}  // namespace ak
