// autokernel-time TYPE ROWS COLUMNS ...
//
// Computes each form of each matrix's product through ggml, with the hook and without, on each kind
// of card. Prints a line for each form that the hook took, with both times of every round, which
// timings.py judges.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <set>
#include <string_view>
#include <vector>

#include "form.hpp"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"

namespace autokernel {
namespace {

// A graph goes through several times the largest L2 cache, as a model does.
constexpr size_t kSweptBytes = 384 << 20;
constexpr size_t kMostCopies = 256;
constexpr size_t kMostTensors = 8 * kMostCopies;
constexpr int kSpanWeights = 256;
// llama.cpp records its CUDA graph at the second or third computation.
constexpr int kWarmUps = 4;
constexpr int kRounds = 11;
constexpr int kGraphsPerRound = 4;

ggml_context_ptr new_context() {
  const size_t bytes =
      kMostTensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(kMostTensors, false);
  return ggml_context_ptr(ggml_init({bytes, nullptr, /*no_alloc=*/true}));
}

std::vector<float> normal_values(size_t count, float deviation) {
  static std::mt19937 random;
  std::normal_distribution<float> draw(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = draw(random);
  return values;
}

void upload(ggml_tensor* tensor, const std::vector<float>& values) {
  ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

// Matrices of one type and shape, with weights that ggml has quantised.
struct Matrices {
  Matrices(ggml_backend_dev_t device, const Form& form) {
    const auto type = static_cast<ggml_type>(form.type);
    const size_t bytes = form.rows * ggml_row_size(type, form.columns);
    copies.resize(std::clamp<size_t>(kSweptBytes / bytes + 1, 2, kMostCopies));
    for (ggml_tensor*& copy : copies) {
      copy = ggml_new_tensor_2d(context.get(), type, form.columns, form.rows);
      ggml_set_name(copy, kTrialName);
    }
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(),
                                                          ggml_backend_dev_buffer_type(device)));
    if (!buffer) return;
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    fill(type, bytes);
  }

  // Quantising is slow, so spans repeat. Their number is a prime, so that rows do not.
  void fill(ggml_type type, size_t bytes) {
    constexpr int kSpans = 4099;
    std::vector<char> spans(kSpans * ggml_row_size(type, kSpanWeights));
    ggml_quantize_chunk(type, normal_values(kSpans * kSpanWeights, 1).data(), spans.data(), 0,
                        kSpans, kSpanWeights, nullptr);
    for (ggml_tensor* copy : copies) {
      std::rotate(spans.begin(), spans.begin() + spans.size() / kSpans, spans.end());
      for (size_t at = 0; at < bytes; at += spans.size()) {
        ggml_backend_tensor_set(copy, spans.data(), at, std::min(spans.size(), bytes - at));
      }
    }
  }

  ggml_context_ptr context = new_context();
  std::vector<ggml_tensor*> copies;
  ggml_backend_buffer_ptr buffer;  // Null if the card has no room.
};

// One product for each matrix, or for each pair if there is a gate.
class Sweep {
 public:
  Sweep(ggml_backend_dev_t device, const Matrices& matrices, const Form& form) : trial{form} {
    ggml_context* const context = context_.get();
    graph_ = ggml_new_graph_custom(context, kMostTensors, false);
    ggml_tensor* const x = ggml_new_tensor_2d(context, GGML_TYPE_F32, form.columns, form.vectors);
    ggml_tensor* const biases[] = {ggml_new_tensor_1d(context, GGML_TYPE_F32, form.rows),
                                   ggml_new_tensor_1d(context, GGML_TYPE_F32, form.rows)};
    const size_t step = form.activation == kNoGate ? 1 : 2;
    for (size_t first = 0; first + step <= matrices.copies.size(); first += step) {
      const auto product = [&](int half) {
        ggml_tensor* const matrix = matrices.copies[first + half];
        matrix->extra = &trial;
        ggml_tensor* const sums = ggml_mul_mat(context, matrix, x);
        return half < form.biases ? ggml_add(context, sums, biases[half]) : sums;
      };
      ggml_tensor* y = product(0);
      if (form.activation == kSilu) y = ggml_swiglu_split(context, product(1), y);
      if (form.activation == kGelu) y = ggml_geglu_split(context, product(1), y);
      ggml_build_forward_expand(graph_, y);
      results_.push_back(y);
    }
    buffer_.reset(
        ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_dev_buffer_type(device)));
    if (!buffer_) return;
    upload(x, normal_values(ggml_nelements(x), 1 / std::sqrt(static_cast<float>(form.columns))));
    for (ggml_tensor* bias : biases) upload(bias, normal_values(form.rows, 1));
    for (ggml_backend_ptr& backend : backends_) backend.reset(ggml_backend_dev_init(device, nullptr));
  }

  bool has_room() const { return buffer_ != nullptr; }

  double microseconds_per_call(bool is_hooked, int graphs) {
    trial.is_hooked = is_hooked;
    ggml_backend* const backend = backends_[is_hooked].get();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < graphs; ++i) {
      GGML_ASSERT(ggml_backend_graph_compute_async(backend, graph_) == GGML_STATUS_SUCCESS);
    }
    ggml_backend_synchronize(backend);
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    return time.count() / graphs / results_.size();
  }

  // Of all the products, as a replay of the recorded graph gives them.
  std::vector<float> results(bool is_hooked) {
    microseconds_per_call(is_hooked, kWarmUps);
    const size_t count = ggml_nelements(results_.front());
    std::vector<float> values(count * results_.size(), NAN);
    for (ggml_tensor* y : results_) upload(y, values);
    microseconds_per_call(is_hooked, 1);
    for (size_t i = 0; i < results_.size(); ++i) {
      ggml_backend_tensor_get(results_[i], &values[i * count], 0, count * sizeof(float));
    }
    return values;
  }

  Trial trial;

 private:
  ggml_context_ptr context_ = new_context();
  ggml_cgraph* graph_;
  std::vector<ggml_tensor*> results_;
  ggml_backend_buffer_ptr buffer_;
  ggml_backend_ptr backends_[2];  // Each records a CUDA graph of its own.
};

struct Difference {
  double mean_square;  // Over that of the expected values.
  double worst;        // Of one element, over its own size and a typical one's.
};

Difference difference_of(const std::vector<float>& found, const std::vector<float>& expected) {
  double squares = 0;
  for (const double value : expected) squares += value * value;
  const double typical = std::sqrt(squares / expected.size());
  Difference difference = {0, 0};
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = std::fabs(found[i] - expected[i]);
    difference.mean_square += error * error / squares;
    difference.worst = std::max(difference.worst, error / (std::fabs(expected[i]) + typical));
  }
  return difference;
}

void compare(Sweep& sweep) {
  const std::vector<float> found = sweep.results(true);
  if (sweep.trial.card.empty()) return;
  const Difference difference = difference_of(found, sweep.results(false));
  std::vector<double> times[2];
  for (int round = 0; round < kRounds; ++round) {
    for (const int side : {round % 2, 1 - round % 2}) {
      times[side].push_back(sweep.microseconds_per_call(side == 1, kGraphsPerRound));
    }
  }
  const Form& form = sweep.trial.form;
  std::printf("%s\t%d\t%lld\t%lld\t%lld\t%d\t%d\t%d\t%g\t%g", sweep.trial.card.c_str(),
              form.type, form.rows, form.columns, form.vectors, form.activation, form.biases,
              form.is_staged, difference.mean_square, difference.worst);
  for (int round = 0; round < kRounds; ++round) {
    std::printf("\t%g\t%g", times[0][round], times[1][round]);
  }
  std::putchar('\n');
}

// llama.cpp fuses only for one vector, and only then can the result lie on an input.
std::vector<Form> forms_of(Form form) {
  constexpr int kMostVectors = 8;
  constexpr std::pair<int, int> kFusions[] = {
      {kNoGate, 1}, {kSilu, 0}, {kSilu, 2}, {kGelu, 0}, {kGelu, 2}};
  std::vector<Form> forms;
  for (form.vectors = 1; form.vectors <= kMostVectors; ++form.vectors) forms.push_back(form);
  for (const auto& [activation, biases] : kFusions) {
    for (const bool is_staged : {false, true}) {
      forms.push_back({form.type, form.rows, form.columns, 1, activation, biases, is_staged});
    }
  }
  return forms;
}

// False if the card has no room.
bool compare_all_forms(ggml_backend_dev_t device, const Form& matrix) {
  const Matrices matrices(device, matrix);
  if (!matrices.buffer) return false;
  for (const Form& form : forms_of(matrix)) {
    Sweep sweep(device, matrices, form);
    if (!sweep.has_room()) return false;
    compare(sweep);
  }
  return true;
}

void print_if_serious(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

}  // namespace
}  // namespace autokernel

int main(int count, char** words) {
  ggml_log_set(autokernel::print_if_serious, nullptr);
  ggml_backend_load_all();
  const ggml_backend_reg_t cuda = ggml_backend_reg_by_name("CUDA");
  std::set<std::string> cards;
  for (size_t i = 0; cuda != nullptr && i < ggml_backend_reg_dev_count(cuda); ++i) {
    const ggml_backend_dev_t device = ggml_backend_reg_dev_get(cuda, i);
    const char* card = ggml_backend_dev_description(device);
    if (!cards.insert(card).second) continue;
    for (int at = 1; at + 2 < count; at += 3) {
      const autokernel::Form matrix = {
          std::atoi(words[at]), std::atoll(words[at + 1]), std::atoll(words[at + 2]), 1, 0, 0, false};
      if (autokernel::compare_all_forms(device, matrix)) continue;
      std::fprintf(stderr, "%s has too little free memory. Stop what is using it, or leave it out with "
 "CUDA_VISIBLE_DEVICES.\n", card);
      return 1;
    }
  }
  if (cards.empty()) std::fputs("llama.cpp finds no CUDA device. Check nvidia-smi.\n", stderr);
  return cards.empty() ? 1 : 0;
}
