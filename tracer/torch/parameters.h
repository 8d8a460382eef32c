// The names of the parameters of the modules that have run.
#pragma once

#include <ATen/core/Tensor.h>

#include <mutex>
#include <unordered_map>

#include "tracer/base/spin_lock.h"
#include "tracer/torch/tensor_facts.h"

namespace oddrank::ops {

class ParameterNames {
 public:
  void learn(const at::Tensor& parameter, NameId name) {
    if (!has_plain_shape(parameter) || is_subclass(parameter)) return;
    const std::lock_guard guard(lock);
    if (by_address_.size() > 2 * size_after_purge_) {
      std::erase_if(by_address_, [](const auto& entry) { return entry.second.tensor.expired(); });
      std::erase_if(by_size_, [&](const auto& entry) { return !by_address_.contains(entry.second); });
      size_after_purge_ = std::max(by_address_.size(), size_after_purge_);
    }
    const void* address = parameter.unsafeGetTensorImpl();
    if (by_address_.insert_or_assign(address, Entry{Weak(parameter.getIntrusivePtr()), name}).second)
      by_size_.emplace(parameter.numel(), address);
  }

  NameId of(const at::Tensor& parameter) {
    const std::lock_guard guard(lock);
    const auto found = by_address_.find(parameter.unsafeGetTensorImpl());
    return found != by_address_.end() ? found->second.name : 0;
  }

  // The name of the parameter that shares its memory, or its gradient's, with the tensor. Returns 0 if there is none.
  NameId owning(const at::Tensor& tensor) {
    if (!view_of(tensor)) return 0;
    const auto is_same = [&](const at::Tensor& other) {
      return other.defined() && other.has_storage() && storage_of(other) == storage_of(tensor) &&
             other.storage_offset() == tensor.storage_offset();
    };
    // The lock is not held here: a reference to a tensor may need the GIL, whose holder may be waiting for the lock.
    for (const Entry& entry : of_size(tensor.numel())) {
      auto alive = entry.tensor.lock();
      if (!alive) continue;
      const at::Tensor parameter(std::move(alive));
      if (is_same(parameter) || is_same(parameter.unsafeGetTensorImpl()->grad())) return entry.name;
    }
    return 0;
  }

  SpinLock lock;

 private:
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  struct Entry {
    Weak tensor;  // keeps its address from being reused
    NameId name;
  };

  std::vector<Entry> of_size(std::int64_t elements) {
    std::vector<Entry> entries;
    const std::lock_guard guard(lock);
    for (auto [candidate, end] = by_size_.equal_range(elements); candidate != end; ++candidate)
      entries.push_back(by_address_.at(candidate->second));
    return entries;
  }

  std::unordered_map<const void*, Entry> by_address_;
  std::unordered_multimap<std::int64_t, const void*> by_size_;
  std::size_t size_after_purge_ = 1024;
};

inline ParameterNames& parameter_names = *new ParameterNames;

}  // namespace oddrank::ops
