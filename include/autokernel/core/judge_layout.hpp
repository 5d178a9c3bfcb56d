#pragma once

// What the harness and its own device code pass each other. Candidates never see this file.
namespace ak {

using Address = unsigned long long;

constexpr int kMaxTensors = 8;
constexpr int kMaxSizeFields = 16;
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
  long long unused_bytes = 0;        // Of an output: all the gaps that its strides leave.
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
};

constexpr int kPlainRound = -1;

// Block row y works on the y-th copy of the tensors.
struct TrialRequest {
  SizeFields size;
  ProblemBytes problem;
  Address tensors[kMaxTensors];
  long long copy_stride_bytes[kMaxTensors];
  unsigned long long seed;
  unsigned long long seed_step;  // From copy to copy; 0 gives all the same inputs.
  int round;
  int thorough;
  Address findings;
};

// What each warp of the kernel that measures the tensor cores computes.
constexpr long long kTensorOperationsPerWarp = 1 << 24;

enum class Dtype : int { bf16, f32, u8 };

// A run of memory for one of the scanning kernels; `value` means what that kernel says.
struct SpanRequest {
  Address begin;
  long long bytes;
  long long copy_stride_bytes;
  unsigned long long value;
  Dtype dtype;
  Address result;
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
