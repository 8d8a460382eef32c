// What `--level values` adds to one thread's operators: which tensors each has written, and when they can be read.
#pragma once

#include <unordered_set>
#include <vector>

#include "tracer/torch/operator_table.h"

namespace oddrank::ops {

// Which values to record when a scope ends. It is decided as the scope begins.
struct ValuePlan {
  bool has_places = false;
  bool takes_values = false;
  std::vector<c10::IValue> written;  // the arguments that it writes, where it does not return them
};

class ValueWatch {
 public:
  // Reads the outputs of completed collectives now, since the operator may change them.
  void before_operator(const OperatorInfo& info, Inputs inputs) {
    if (fingerprints.is_any_awaited())
      fingerprints.take_completed([&](const at::Tensor& output) { return use_by(info, inputs, output); });
    if (!info.makes_no_values && !fresh_storages_.empty()) fresh_storages_.clear();
  }

  // Call this before work that may write to any tensor unseen, such as a compiled region.
  static void before_unseen_work() {
    fingerprints.take_completed([](const at::Tensor&) { return Fingerprints::Use::kMayOverwrite; });
  }

  // c10d's operators write to their first argument without saying so, except those that only send.
  static ValuePlan plan(const OperatorInfo& info, Inputs inputs) {
    ValuePlan plan{true, !info.makes_no_values && !info.is_functional_collective};
    if (info.is_collective && !inputs.empty() && !info.base_name.ends_with("send") &&
        info.base_name.find("barrier") == std::string::npos) {
      plan.written.push_back(inputs[0]);
    }
    for (std::size_t index = 0; info.returns_nothing && index < std::min(inputs.size(), info.parameters.size());
         ++index) {
      if (info.parameters[index].is_written && !info.is_collective) plan.written.push_back(inputs[index]);
    }
    return plan;
  }

  // Encodes what a scope has produced. Returns the tickets of what all members of a collective should have alike.
  std::vector<format::Replica> encode(Encoder& encoder, const OperatorInfo* info, const ValuePlan& plan,
                                      const std::vector<c10::IValue>& results) {
    const bool is_collective = info != nullptr && info->is_collective;
    encoder.values = !plan.takes_values ? Encoder::Values::kPlaces
                     : is_collective    ? Encoder::Values::kOnceComplete
                                        : Encoder::Values::kNow;
    if (plan.takes_values && is_collective && !results.empty() && results.back().isCustomClass())
      encoder.work = results.back().toCustomClass<c10d::Work>();
    if (!stepped_storages_.empty()) encoder.parameters = &stepped_storages_;
    std::vector<format::Replica> shared;
    if (is_collective && info->has_shared_result) encoder.claimed = &shared;
    if (!plan.written.empty() && plan.takes_values) {
      encoder.add_results(plan.written);
    } else if (!results.empty() && !is_collective) {
      encoder.add_results(results);
    }
    encoder.claimed = nullptr;
    const bool is_allocation =
        info != nullptr && info->makes_no_values && info->base_name.find("empty") != std::string::npos;
    if (is_allocation && view_of(results[0].toTensor()) && fresh_storages_.size() < kMaxFresh)
      fresh_storages_.insert(storage_of(results[0].toTensor()));
    return shared;
  }

  // Whether the tensor has only just been allocated, so that its contents are arbitrary.
  [[nodiscard]] bool is_fresh(const at::Tensor& tensor) const { return fresh_storages_.contains(storage_of(tensor)); }

  // Marks a parameter as belonging to the optimizer that is stepping.
  void mark_stepped(const at::Tensor& parameter) {
    if (view_of(parameter)) stepped_storages_.insert(storage_of(parameter));
  }
  void end_step() { stepped_storages_.clear(); }

 private:
  static constexpr std::size_t kMaxFresh = 4096;

  static Fingerprints::Use use_by(const OperatorInfo& info, Inputs inputs, const at::Tensor& output) {
    const auto* first = static_cast<const char*>(output.const_data_ptr());
    bool is_used = false;
    for (const c10::IValue& input : info.reads_no_values ? Inputs() : inputs) {
      for_each_tensor(input, [&](const at::Tensor& tensor) {
        const auto view = view_of(tensor);
        is_used |= view && storage_of(tensor) == storage_of(output) &&
                   static_cast<const char*>(view->data) + tensor.nbytes() > first &&
                   view->data < first + output.nbytes();
      });
    }
    using Use = Fingerprints::Use;
    return !is_used ? Use::kNone : info.is_collective ? Use::kMayOverwrite : Use::kComputes;
  }

  std::unordered_set<std::uint64_t> fresh_storages_;  // allocated since anything was last computed
  std::unordered_set<std::uint64_t> stepped_storages_;
};

}  // namespace oddrank::ops
