// Follows the stages of a training step, and calls on python/oddrank/_training where tensors are to be compared.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <unordered_set>

#include "tracer/torch/operator_table.h"

namespace oddrank::ops {

// These are the bits of steps.py's Moment.
enum Moment : unsigned {
  kBeforeStep = 1,
  kAfterStep = 2,
  kModelCalled = 4,
  kAfterBackward = 8,
  kDataOperator = 16,
};

// Returns a new list of what an operator takes besides parameters and what is computed from them, such as labels and
// indices. The caller holds the GIL.
inline PyObject* list_data(Inputs inputs) {
  PyObject* data = PyList_New(0);
  if (data == nullptr) return nullptr;
  const auto add_number = [&](std::int64_t value) {
    PyObject* number = PyLong_FromLongLong(value);
    if (number != nullptr) PyList_Append(data, number);
    Py_DecRef(number);
  };
  for (const c10::IValue& input : inputs) {
    if (input.isInt()) add_number(input.toInt());
    for_each_tensor(input, [&](const at::Tensor& tensor) {
      if (tensor.requires_grad() || !has_plain_shape(tensor)) return;
      // Of a view that Python has never seen, the offset still tells which part of a batch it is.
      PyObject* object = python_object_of(tensor);
      object != nullptr ? void(PyList_Append(data, object)) : add_number(tensor.storage_offset());
    });
  }
  return data;
}

// There is one for the process, since a device's backward pass runs on another thread than the rest of the step.
class StepWatch {
 public:
  // Where a thread is, as it begins an operator or a compiled region.
  struct Whereabouts {
    const void* thread;
    const void* outermost_module;
    bool is_in_backward;
  };

  // Returns the moment that has come, if Python wants to hear of it, or 0.
  unsigned advance(const Whereabouts& where) {
    const Stage stage = stage_.load(std::memory_order_relaxed);
    if (where.is_in_backward) {
      if (stage != Stage::kBackward) stage_ = Stage::kBackward;
      return 0;
    }
    const bool is_training = where.outermost_module != nullptr && c10::GradMode::is_enabled();
    // Other threads, such as one that loads data, run operators in the midst of a backward pass.
    if (stage == Stage::kBackward && (is_training || where.thread == trainer_)) {
      stage_ = Stage::kAfterBackward;
      is_reduced_late_ = false;
      const std::lock_guard guard(lock);
      sums_.clear();
      return wanted & kAfterBackward;
    }
    if (!is_training || (stage == Stage::kForward && where.outermost_module == model_)) return 0;
    stage_ = Stage::kForward;
    trainer_ = where.thread;
    model_ = where.outermost_module;
    if ((wanted & kModelCalled) == 0) return 0;
    reported_model_ = where.outermost_module;
    opening_operators_ = 0;
    return kModelCalled;
  }

  // Whether Python wants to hear of this operator, as one where data meets the model that it last heard of: in the
  // first layer, or in the loss.
  bool is_data_wanted(const Whereabouts& where, Inputs inputs) {
    constexpr int kOpeningOperators = 3;
    if ((wanted.load(std::memory_order_relaxed) & kDataOperator) == 0 || stage_ != Stage::kForward ||
        where.thread != trainer_ || !c10::GradMode::is_enabled())
      return false;
    const bool is_in_model = where.outermost_module == reported_model_;
    if (is_in_model && opening_operators_ >= kOpeningOperators) return false;
    bool has_gradient = false;
    for (const c10::IValue& input : inputs)
      for_each_tensor(input, [&](const at::Tensor& tensor) { has_gradient |= tensor.requires_grad(); });
    if (is_in_model && has_gradient) ++opening_operators_;
    return has_gradient;
  }

  void end_step() { stage_ = Stage::kIdle; }

  // Takes note of a c10d operator. One that `serves_module` is FSDP's, and moves parameters or their gradients.
  void add_call(const OperatorInfo& info, Inputs inputs, const Whereabouts& where, bool serves_module) {
    std::int64_t elements = 0;
    for (const c10::IValue& input : inputs.slice(0, std::min<std::size_t>(inputs.size(), 2)))
      for_each_tensor(input, [&](const at::Tensor& tensor) { elements = std::max(elements, tensor.numel()); });
    const std::string_view name = info.base_name;
    // A single number is a loss, a norm or a flag.
    if (elements < 2 || name.find("barrier") != std::string_view::npos) return;
    const Stage stage = stage_;
    const bool is_reduction = name.find("reduce") != std::string_view::npos;
    const bool is_collective = is_reduction || name.find("all") != std::string_view::npos;
    if (is_reduction) ++reductions;
    if (is_reduction && where.is_in_backward) ++reductions_in_backward;
    if (!where.is_in_backward && where.outermost_module == nullptr) ++calls_by_hand;
    if (stage == Stage::kForward && is_collective && !serves_module) shares_activations_ = true;
    if (stage != Stage::kAfterBackward || !is_reduction) return;
    is_reduced_late_ = true;
    if (tracing.takes_values && name == "c10d::allreduce_") add_sum(inputs);
  }

  void add_lookup(const at::Tensor& table) {
    if (!view_of(table)) return;
    const std::lock_guard guard(lock);
    if (tables_.size() < kMostKnown) tables_.insert(storage_of(table));
  }

  [[nodiscard]] std::uint8_t flags() const {
    return (shares_activations_ ? claim_flags::kSharesActivations : 0) |
           (is_reduced_late_ && stage_ == Stage::kAfterBackward ? claim_flags::kReducedLate : 0);
  }

  // The flags of a format::Training.
  std::uint32_t history_of(const at::Tensor& parameter, const at::Tensor& gradient) {
    const bool has_storage = view_of(parameter).has_value();
    const void* sum = gradient.defined() ? bytes_of(gradient).data() : nullptr;
    const std::lock_guard guard(lock);
    const auto found = sums_.find(sum);
    return (has_storage && tables_.contains(storage_of(parameter)) ? format::Training::kIsLookedUp : 0) |
           (found != sums_.end() && found->second.is_repeated ? format::Training::kIsSummedTwice : 0);
  }

  std::atomic<unsigned> wanted{0};
  std::atomic<std::uint64_t> reductions{0};
  std::atomic<std::uint64_t> reductions_in_backward{0};
  std::atomic<std::uint64_t> calls_by_hand{0};  // made outside the model and its backward pass
  SpinLock lock;

 private:
  enum class Stage : std::uint8_t { kIdle, kForward, kBackward, kAfterBackward };
  struct Sum {
    const void* group;
    bool is_repeated;
  };
  static constexpr std::size_t kMostKnown = 1U << 16;

  void add_sum(Inputs inputs) {
    const void* group = inputs[1].toCustomClass<c10d::ProcessGroup>().get();
    if (inputs[2].toCustomClass<c10d::ReduceOp>()->op_ != c10d::ReduceOp::SUM) return;
    for_each_tensor(inputs[0], [&](const at::Tensor& tensor) {
      const void* address = bytes_of(tensor).data();
      const std::lock_guard guard(lock);
      if (address == nullptr || sums_.size() == kMostKnown) return;
      const auto [sum, is_new] = sums_.try_emplace(address, Sum{group, false});
      sum->second.is_repeated |= !is_new && sum->second.group == group;
    });
  }

  std::atomic<Stage> stage_{Stage::kIdle};
  std::atomic<const void*> trainer_{nullptr};
  std::atomic<const void*> model_{nullptr};
  std::atomic<const void*> reported_model_{nullptr};
  std::atomic<int> opening_operators_{0};
  std::atomic<bool> shares_activations_{false};
  std::atomic<bool> is_reduced_late_{false};
  std::unordered_map<const void*, Sum> sums_;  // by the address of what was summed since the backward pass
  std::unordered_set<std::uint64_t> tables_;   // by storage
};

inline StepWatch& step_watch = *new StepWatch;

}  // namespace oddrank::ops
