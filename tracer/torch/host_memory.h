// Counts the bytes of tensors on the CPU, with an allocator that hands every request to PyTorch's own.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <mutex>
#include <vector>

#include "tracer/base/spin_lock.h"
#include "tracer/torch/tracing.h"

namespace oddrank::ops {

class CountingAllocator final : public c10::Allocator {
 public:
  static CountingAllocator& instance() {
    static CountingAllocator& only = *new CountingAllocator;
    return only;
  }

  // An allocator whose pointers are not their own contexts is left alone.
  void install() {
    inner_ = c10::GetCPUAllocator();
    inner_free_ = inner_->raw_deleter();
    if (inner_free_ != nullptr) c10::SetCPUAllocator(this);
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    c10::DataPtr pointer = inner_->allocate(bytes);
    if (bytes == 0 || !pointer.compare_exchange_deleter(inner_free_, &release)) return pointer;
    const std::lock_guard guard(lock);
    if (2 * ++count_ > blocks_.size()) grow();
    blocks_[index_of(pointer.get())] = {pointer.get(), bytes};
    gauge.add(static_cast<std::int64_t>(bytes));
    return pointer;
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  MemoryGauge gauge;
  SpinLock lock;

 private:
  struct Block {
    void* address;
    std::size_t bytes;
  };

  static void release(void* address) {
    instance().forget(address);
    instance().inner_free_(address);
  }

  // Open addressing, so that counting an allocation does not itself allocate.
  [[nodiscard]] std::size_t index_of(const void* address) const {
    std::size_t index =
        (reinterpret_cast<std::uintptr_t>(address) * 0x9E3779B97F4A7C15ULL >> 32) & (blocks_.size() - 1);
    while (blocks_[index].address != address && blocks_[index].address != nullptr)
      index = (index + 1) & (blocks_.size() - 1);
    return index;
  }

  void grow() {
    for (const Block& block : std::exchange(blocks_, std::vector<Block>(2 * blocks_.size()))) {
      if (block.address != nullptr) blocks_[index_of(block.address)] = block;
    }
  }

  void forget(void* address) {
    const std::lock_guard guard(lock);
    std::size_t index = index_of(address);
    if (blocks_[index].address == nullptr) return;
    gauge.add(-static_cast<std::int64_t>(std::exchange(blocks_[index], {}).bytes));
    --count_;
    while (blocks_[index = (index + 1) & (blocks_.size() - 1)].address != nullptr) {
      const Block moved = std::exchange(blocks_[index], {});
      blocks_[index_of(moved.address)] = moved;
    }
  }

  c10::Allocator* inner_ = nullptr;
  c10::DeleterFnPtr inner_free_ = nullptr;
  std::vector<Block> blocks_ = std::vector<Block>(1024);
  std::size_t count_ = 0;
};

// Once there are tensors on a device, it is those that matter.
inline MemoryGauge& tensor_memory() {
  static MemoryGauge& on_devices = tracing.recorder->device_tensors();
  return on_devices.peak.load(std::memory_order_relaxed) > 0 ? on_devices : CountingAllocator::instance().gauge;
}

}  // namespace oddrank::ops
