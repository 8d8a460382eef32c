// Adds up the work and the memory that one rank has asked of each of its devices.
#pragma once

#include <map>
#include <unordered_map>

#include "aggregator/matching/tracked_call.h"
#include "tracer/reader/dictionary.h"

namespace oddrank {

struct PoolUsage {
  struct Holder {
    std::uint64_t bytes;
    std::uint32_t blocks;
    const RawStack* site;
  };

  std::uint64_t in_use = 0;
  std::uint64_t peak = 0;
  Nanoseconds time = 0;  // when `in_use` was measured
  std::vector<Holder> live_at_peak;
};

struct KernelUsage {
  std::uint64_t runs = 0;
  Nanoseconds duration = 0;
};

struct DeviceUsage {
  std::array<PoolUsage, kPoolNames.size()> pools;
  std::array<std::uint64_t, kWorkKindNames.size()> launches{};
  std::unordered_map<const std::string*, KernelUsage> kernels;

  PoolUsage& pool(Pool which) { return pools[static_cast<std::size_t>(which)]; }
  [[nodiscard]] const PoolUsage& pool(Pool which) const { return pools[static_cast<std::size_t>(which)]; }
};

struct Exhaustion {
  event::OutOfMemory request;
  Nanoseconds time;
  const RawStack* site;
  CallPtr next_call;
};

class DeviceUsages {
 public:
  void add(const event::DeviceWork& work, std::uint64_t count = 1) {
    devices_[work.device].launches[static_cast<std::size_t>(work.kind)] += count;
  }

  void add(const event::Execution& execution, const Dictionary& dictionary, std::uint64_t runs = 1) {
    if (execution.kind != WorkKind::kKernel) return;
    KernelUsage& kernel = devices_[execution.device].kernels[dictionary.name(execution.name)];
    kernel.runs += runs;
    kernel.duration += execution.duration;
  }

  void add(const event::Allocation& allocation, Nanoseconds time) {
    update(devices_[allocation.device].pool(allocation.pool), allocation.in_use, allocation.in_use, time);
  }

  void add(const event::MemoryUse& use, Nanoseconds time, const Dictionary& dictionary) {
    PoolUsage& pool = devices_[use.device].pool(use.pool);
    update(pool, use.in_use, use.peak, time);
    pool.live_at_peak.clear();
    for (const format::Holder& holder : use.held)
      pool.live_at_peak.push_back({holder.bytes, holder.blocks, dictionary.site(holder.site)});
  }

  [[nodiscard]] const std::map<int, DeviceUsage>& devices() const { return devices_; }

 private:
  // Allocation and MemoryUse records are in different lanes, and so may be read in either order.
  static void update(PoolUsage& pool, std::uint64_t in_use, std::uint64_t peak, Nanoseconds time) {
    pool.peak = std::max(pool.peak, peak);
    if (time < pool.time) return;
    pool.in_use = in_use;
    pool.time = time;
  }

  std::map<int, DeviceUsage> devices_;
};

}  // namespace oddrank
