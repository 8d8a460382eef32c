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

// The origins of one thread's nodes, each kept under the sequence number that the thread's next node would get.
class OriginRing {
 public:
  OriginRing() = default;
  OriginRing(const OriginRing&) = delete;
  OriginRing& operator=(const OriginRing&) = delete;
  ~OriginRing() {
    for (const std::atomic<Page*>& page : pages_) delete page.load();
  }

  void add(std::uint64_t sequence, Origin origin) {
    std::atomic<Page*>& page = pages_[page_of(sequence)];
    if (page.load(std::memory_order_relaxed) == nullptr) page.store(new Page{}, std::memory_order_release);
    (*page.load(std::memory_order_relaxed))[sequence % kPageEntries] = {tag_of(sequence), origin};
  }

  // Finds a node's origin. It also tries the preceding numbers, since some operators make several nodes.
  [[nodiscard]] Origin find(std::uint64_t sequence) const {
    constexpr std::uint64_t kMostNodes = 8;
    for (std::uint64_t back = 0; back < kMostNodes && back <= sequence; ++back) {
      const Page* page = pages_[page_of(sequence - back)].load(std::memory_order_acquire);
      if (page == nullptr) continue;
      const auto& [tag, origin] = (*page)[(sequence - back) % kPageEntries];
      if (tag == tag_of(sequence - back)) return origin;
    }
    return {};
  }

 private:
  // In pages, so that a thread that makes few nodes costs little.
  static constexpr std::size_t kPageEntries = 1024;
  static constexpr std::size_t kPages = 128;
  using Page = std::array<std::pair<std::uint32_t, Origin>, kPageEntries>;

  static std::size_t page_of(std::uint64_t sequence) { return sequence / kPageEntries % kPages; }
  static std::uint32_t tag_of(std::uint64_t sequence) { return static_cast<std::uint32_t>(sequence + 1); }

  std::array<std::atomic<Page*>, kPages> pages_{};
};

// The rings of all threads, keyed by PyTorch's own number for each thread.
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
