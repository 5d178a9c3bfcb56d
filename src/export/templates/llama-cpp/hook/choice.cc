#include "choice.hpp"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <vector>

#include "ggml-backend.h"
#include "ggml-impl.h"

namespace autokernel {
namespace {

constexpr std::uintptr_t kAlignmentBytes = 128;
constexpr int kColumnStep = 256;

struct Timing {
  std::string_view card;
  Form form;
  bool is_won;
};

enum class Calls { won, all, none };

std::atomic<bool> has_failed = false;

Calls calls_to_take() {
  const char* setting = std::getenv("AUTOKERNEL_CALLS");
  const std::string_view word = setting == nullptr ? "" : setting;
  if (word.empty() || word == "won") return Calls::won;
  if (word == "all") {
    GGML_LOG_WARN("autokernel: taking every call that the kernels can, faster or not\n");
    return Calls::all;
  }
  if (word != "none") {
    GGML_LOG_WARN("autokernel: taking no calls, since AUTOKERNEL_CALLS is not won, all or none\n");
  }
  return Calls::none;
}

std::uintptr_t address_of(const ggml_tensor* tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor->data);
}

bool is_dense(const ggml_tensor* tensor, int type, std::int64_t length, std::int64_t count) {
  return tensor->type == type && tensor->ne[0] == length && tensor->ne[1] == count &&
         tensor->ne[2] == 1 && tensor->ne[3] == 1 && ggml_is_contiguous(tensor) &&
         address_of(tensor) % kAlignmentBytes == 0;
}

// A kernel may read weights while earlier launches still run, so nothing may be writing them, as a
// quantised cache or a layer that is copied in for each step is.
bool is_constant(const ggml_tensor* matrix) {
  return matrix->op == GGML_OP_NONE && matrix->view_src == nullptr && matrix->buffer != nullptr &&
         ggml_backend_buffer_get_usage(matrix->buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE &&
         !ggml_backend_buffer_is_host(matrix->buffer);
}

bool overlap(const ggml_tensor* a, const ggml_tensor* b) {
  return a != nullptr && address_of(a) < address_of(b) + ggml_nbytes(b) &&
         address_of(b) < address_of(a) + ggml_nbytes(a);
}

// Unset if the kernels do not compute this.
std::optional<Form> form_of(const Product& product) {
  const auto& [weights, x, y, bias, gate, gate_bias, activation] = product;
  const std::int64_t columns = weights->ne[0];
  const std::int64_t rows = weights->ne[1];
  const std::int64_t vectors = x->ne[1];
  if (columns % kColumnStep != 0 || !is_dense(x, GGML_TYPE_F32, columns, vectors)) return {};
  for (const ggml_tensor* matrix : {weights, gate}) {
    if (matrix == nullptr) continue;
    if (!is_dense(matrix, product.weights->type, columns, rows) || !is_constant(matrix)) return {};
  }
  for (const ggml_tensor* vector : {static_cast<const ggml_tensor*>(y), bias, gate_bias}) {
    if (vector != nullptr && !is_dense(vector, GGML_TYPE_F32, rows, vectors)) return {};
  }
  if (gate_bias != nullptr && (bias == nullptr || gate == nullptr)) return {};
  // llama.cpp has rounded x into a buffer of its own before it writes y, and so may give both the
  // same memory.
  const bool is_staged = overlap(x, y) || overlap(bias, y) || overlap(gate_bias, y);
  const int biases = (bias != nullptr) + (gate_bias != nullptr);
  return Form{weights->type, rows, columns, vectors, activation, biases, is_staged};
}

const char* type_name(const Form& form) {
  return ggml_type_name(static_cast<ggml_type>(form.type));
}

// Remembers what it decided about each form, and says each thing once.
class Chooser {
 public:
  std::optional<Choice> choose(const Kernel& kernel, const Form& form, int device,
                               const std::string& card, bool is_trial) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto [entry, is_new] = choices_.try_emplace({device, form.fields()});
    if (is_new && (is_trial || is_wanted(form, card))) entry->second = prepared(kernel, form);
    return entry->second;
  }

 private:
  bool is_wanted(const Form& form, const std::string& card) {
    if (calls_ != Calls::won) return calls_ == Calls::all;
    bool is_matrix_timed = false;
    for (const Timing& timing : timings_) {
      if (timing.card != card) continue;
      if (timing.form.fields() == form.fields()) return timing.is_won;
      is_matrix_timed |= timing.form.matrix() == form.matrix();
    }
    if (!is_matrix_timed) {
      warn(std::string("not timed on ") + card + ", so left to llama.cpp. To time it, run " +
           "install.py with --matrix " + type_name(form) + ':' + std::to_string(form.rows) + 'x' +
           std::to_string(form.columns));
    }
    return false;
  }

  std::optional<Choice> prepared(const Kernel& kernel, const Form& form) {
    Choice choice{&kernel, nullptr, 0, form.is_staged};
    const Kernel::Readiness readiness = kernel.prepare(form, choice.call, choice.scratch_bytes);
    if (readiness == Kernel::kNotForThisCard) warn(kernel.last_error());
    if (readiness != Kernel::kReady) return {};
    GGML_LOG_INFO("autokernel: taking %s %lldx%lld, vectors=%lld, activation=%d, biases=%d\n",
                  type_name(form), form.rows, form.columns, form.vectors, form.activation,
                  form.biases);
    return choice;
  }

  void warn(const std::string& text) {
    if (warnings_.insert(text).second) GGML_LOG_WARN("autokernel: %s\n", text.c_str());
  }

  const Calls calls_ = calls_to_take();
  const std::vector<Timing> timings_ = {
#include "timings.inc"
  };
  std::mutex mutex_;
  std::map<std::pair<int, decltype(Form().fields())>, std::optional<Choice>> choices_;
  std::set<std::string> warnings_;
};

}  // namespace

std::optional<Choice> choose(const Product& product, int device, const std::string& card) {
  static Chooser& chooser = *new Chooser;  // Other threads may still compute as the program ends.
  const Kernel* kernel = kernel_for(product.weights->type);
  if (kernel == nullptr || has_failed) return {};
  std::optional<Form> form = form_of(product);
  if (!form) return {};
  // Weights whose rows are split over several GPUs have an `extra` too.
  if (product.weights->extra == nullptr) return chooser.choose(*kernel, *form, device, card, false);
  if (std::string_view(product.weights->name) != kTrialName) return {};

  Trial& trial = *static_cast<Trial*>(product.weights->extra);
  form->is_staged = trial.form.is_staged;
  if (!trial.is_hooked || form->fields() != trial.form.fields()) return {};
  const std::optional<Choice> choice = chooser.choose(*kernel, *form, device, card, true);
  if (choice) trial.card = card;
  return choice;
}

bool launch(const Choice& choice, const Product& product, void* y, void* scratch, void* counters,
            void* stream) {
  // What plays no part must still be memory of the right size.
  const auto data_or = [](const ggml_tensor* tensor, const ggml_tensor* stand_in) {
    return (tensor != nullptr ? tensor : stand_in)->data;
  };
  const Addresses at = {product.weights->data,
                        data_or(product.gate, product.weights),
                        product.x->data,
                        data_or(product.bias, product.y),
                        data_or(product.gate_bias, product.y),
                        y};
  if (choice.kernel->run(choice.call, at, scratch, counters, stream)) return true;
  has_failed = true;
  GGML_LOG_ERROR("autokernel: %s All calls are left to llama.cpp from now on.\n",
                 choice.kernel->last_error());
  return false;
}

}  // namespace autokernel
