// Follows how streams and events order NCCL's launches, so that a wait for the device can name what it waits for.
// An order that is missed only makes a rank look busy where it is blocked.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <unordered_map>

#include "tracer/base/spin_lock.h"
#include "tracer/log/vocabulary.h"

namespace oddrank::device {

// The latest launch of each communicator that some point in a stream comes after. NCCL runs a
// communicator's launches in order, so the earlier ones follow from it.
class Frontier {
 public:
  static constexpr std::size_t kCapacity = 8;

  void add(GroupId group, CallId launch) {
    std::size_t index = 0;
    while (index < size_ && groups_[index] != group) ++index;
    if (index == kCapacity) {
      index = static_cast<std::size_t>(std::ranges::min_element(launches_) - launches_.begin());
    } else if (index == size_) {
      ++size_;
    } else if (static_cast<std::int32_t>(launch - launches_[index]) < 0) {
      return;
    }
    groups_[index] = group;
    launches_[index] = launch;
  }

  void add(const Frontier& other) {
    for (std::size_t index = 0; index < other.size_; ++index) add(other.groups_[index], other.launches_[index]);
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::uint32_t size() const { return size_; }
  // The launches as a record's tail, padded to whole words by the unused zeros that follow them.
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(launches_).first(size_ + size_ % 2));
  }
  bool operator==(const Frontier&) const = default;

 private:
  std::array<CallId, kCapacity> launches_{};
  std::array<GroupId, kCapacity> groups_{};
  std::uint32_t size_ = 0;
};

struct Stream {
  const void* handle;
  int device;

  // Whether the handle names a default stream. Such handles, 0 to 2, mean a different stream on each device.
  static bool is_default(const void* handle) { return reinterpret_cast<std::uintptr_t>(handle) <= 2; }
  static const void* per_thread() { return reinterpret_cast<const void*>(2); }
  [[nodiscard]] std::uint64_t key() const;
};

class StreamOrder {
 public:
  // Returns what the launch comes after.
  Frontier add_launch(Stream stream, GroupId group, CallId launch);
  void record_event(const void* event, Stream stream);
  void wait_for_event(Stream stream, const void* event);
  void forget_stream(const void* handle);
  void forget_event(const void* event);

  Frontier of_stream(Stream stream);
  Frontier of_event(const void* event);
  Frontier of_device(int device);
  // Marks these launches as finished, so that waiting for them again needs no record.
  void settle(const Frontier& finished);

 private:
  struct Entry {
    Frontier frontier;
    int device = kUnknownDevice;
  };

  SpinLock lock_;
  std::unordered_map<std::uint64_t, Entry> streams_;
  std::pair<const std::uint64_t, Entry>* last_used_ = nullptr;
  std::unordered_map<const void*, Frontier> events_;
};

StreamOrder& stream_order();

// Set while a thread is in NCCL, or in a call of oddrank's own. What CUDA sees then is not the program's doing.
extern __thread bool is_within_hook __attribute__((tls_model("initial-exec")));

class HookScope {
 public:
  HookScope() : was_within_(is_within_hook) { is_within_hook = true; }
  HookScope(const HookScope&) = delete;
  HookScope& operator=(const HookScope&) = delete;
  ~HookScope() { is_within_hook = was_within_; }

 private:
  bool was_within_;
};

// Set when the first communicator is made. Until then, the hooks on CUDA's calls have nothing to follow.
inline std::atomic<bool> is_order_followed{false};

// The thread begins to wait for the launches, or has polled for them in vain.
void begin_wait(const Frontier& launches, WaitMode mode, SiteId site);
void end_wait(const Frontier& launches, bool has_succeeded);

}  // namespace oddrank::device
