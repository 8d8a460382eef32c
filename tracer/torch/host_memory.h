// Counts the bytes of tensors on the CPU, with an allocator that hands every request to PyTorch's own.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <mutex>

#include "tracer/base/address_map.h"
#include "tracer/base/spin_lock.h"
#include "tracer/torch/tracing.h"

namespace oddrank::ops {

class CountingAllocator final : public c10::Allocator {
 public:
  static CountingAllocator& instance() {
    static CountingAllocator& only = *new CountingAllocator;
    return only;
  }

  // Wraps PyTorch's CPU allocator, unless it has no raw deleter, which means that its pointers are not their own
  // contexts.
  void install() {
    inner_ = c10::GetCPUAllocator();
    inner_free_ = inner_->raw_deleter();
    if (inner_free_ != nullptr) c10::SetCPUAllocator(this);
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    c10::DataPtr pointer = inner_->allocate(bytes);
    if (bytes == 0 || !pointer.compare_exchange_deleter(inner_free_, &release)) return pointer;
    const std::lock_guard guard(lock);
    sizes_.exchange(reinterpret_cast<std::uintptr_t>(pointer.get()), bytes);
    gauge.add(static_cast<std::int64_t>(bytes));
    return pointer;
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  MemoryGauge gauge;
  SpinLock lock;

 private:
  static void release(void* address) {
    instance().forget(address);
    instance().inner_free_(address);
  }

  void forget(void* address) {
    const std::lock_guard guard(lock);
    gauge.add(-static_cast<std::int64_t>(sizes_.take(reinterpret_cast<std::uintptr_t>(address))));
  }

  c10::Allocator* inner_ = nullptr;
  c10::DeleterFnPtr inner_free_ = nullptr;
  AddressMap<std::size_t> sizes_;
};

// The gauge that scopes report: the devices' once any tensor has been on a device, and until then the CPU's.
inline MemoryGauge& tensor_memory() {
  static MemoryGauge& on_devices = tracing.recorder->device_tensors();
  return on_devices.peak.load(std::memory_order_relaxed) > 0 ? on_devices : CountingAllocator::instance().gauge;
}

}  // namespace oddrank::ops
