// Which module and line made each autograd node, so that the backward pass can be put down to them.
#pragma once

#include <map>
#include <memory>

#include "tracer/torch/call_path.h"

namespace oddrank::ops {

struct Origin {
  ModuleInfo module;
  SiteId site = 0;
};

// One thread's, by the sequence number that its next node would get.
class OriginRing {
 public:
  void add(std::uint64_t sequence, Origin origin) { entries_[sequence % entries_.size()] = {sequence + 1, origin}; }

  // Some operators make several nodes.
  [[nodiscard]] Origin find(std::uint64_t sequence) const {
    constexpr std::uint64_t kMostNodes = 8;
    for (std::uint64_t back = 0; back < kMostNodes && back <= sequence; ++back) {
      const auto& [number, origin] = entries_[(sequence - back) % entries_.size()];
      if (number == sequence - back + 1) return origin;
    }
    return {};
  }

 private:
  std::vector<std::pair<std::uint64_t, Origin>> entries_{std::size_t{1} << 17};
};

// By PyTorch's own number for the thread.
class Origins {
 public:
  std::shared_ptr<OriginRing> of_thread(std::uint64_t thread) {
    constexpr std::size_t kMaxThreads = 16;
    const std::lock_guard guard(lock);
    if (rings_.size() > kMaxThreads)
      std::erase_if(rings_, [](const auto& entry) { return entry.second.use_count() == 1; });
    std::shared_ptr<OriginRing>& ring = rings_[thread];
    return ring ? ring : ring = std::make_shared<OriginRing>();
  }

  SpinLock lock;

 private:
  std::map<std::uint64_t, std::shared_ptr<OriginRing>> rings_;
};

inline Origins& origins = *new Origins;

}  // namespace oddrank::ops
