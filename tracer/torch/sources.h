// Remembers the line that computed each tensor of one number, such as a metric, so that a reduction can say what went
// into it.
#pragma once

#include "tracer/torch/operator_table.h"

namespace oddrank::ops {

class Sources {
 public:
  [[nodiscard]] SiteId of(const at::Tensor& tensor) const {
    const void* address = address_of(tensor);
    const Entry& entry = entries_[slot_of(address)];
    return address != nullptr && entry.address == address ? entry.site : 0;
  }

  // The source that the operator's results will have. A copy or a scaling keeps that of its one input, and what is made
  // of no tensor has none.
  [[nodiscard]] SiteId foresee(const OperatorInfo& info, Inputs inputs, SiteId site) const {
    int count = 0;
    SiteId inherited = 0;
    for (const c10::IValue& input : inputs) {
      for_each_tensor(input, [&](const at::Tensor& tensor) {
        if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
        ++count;
        inherited = address_of(tensor) != nullptr ? of(tensor) : site;
      });
    }
    if (info.is_collective) return inputs.empty() || !inputs[0].isTensorList() || count != 1 ? 0 : inherited;
    return count == 0 || (info.reads_no_values && !info.makes_no_values) ? 0 : count == 1 ? inherited : site;
  }

  void add(const c10::IValue& result, SiteId source) {
    for_each_tensor(result, [&](const at::Tensor& tensor) {
      if (const void* address = address_of(tensor)) entries_[slot_of(address)] = {address, source};
    });
  }

 private:
  struct Entry {
    const void* address;
    SiteId site;
  };

  static const void* address_of(const at::Tensor& tensor) {
    const auto bytes = bytes_of(tensor);
    return bytes.size() == tensor.itemsize() ? bytes.data() : nullptr;
  }
  static std::size_t slot_of(const void* address) { return mix(0, reinterpret_cast<std::uintptr_t>(address)) >> 53; }

  std::array<Entry, 2048> entries_{};
};

}  // namespace oddrank::ops
