// Caches the native call sites of one thread.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tracer/recorder/native_stack.h"
#include "tracer/recorder/recorder.h"

namespace oddrank {

// Gives one thread's whole native stack for the price of a few loads. Unwinding takes microseconds,
// so it is done once per path; after that, the return addresses are checked where they lay.
class SiteCache {
 public:
  struct Path {
    std::uint64_t key;
    SiteId site;
    std::vector<NativeFrame> frames;
  };

  // `stack_position` is any address in the frame of the hook that `return_address` leads out of. The path is valid
  // until the next call.
  const Path& find(Recorder& recorder, const void* return_address, const void* stack_position) {
    const std::uint64_t key =
        mix(reinterpret_cast<std::uintptr_t>(return_address) << 16, reinterpret_cast<std::uintptr_t>(stack_position));
    std::vector<Path>& bucket = buckets_[key % buckets_.size()];
    for (const Path& path : bucket) {
      if (path.key == key && are_on_stack(path.frames)) return path;
    }
    return learn(recorder, key, bucket);
  }

 private:
  static const Path& learn(Recorder& recorder, std::uint64_t key, std::vector<Path>& bucket);

  std::array<std::vector<Path>, 256> buckets_;
};

}  // namespace oddrank
