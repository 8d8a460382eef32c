// Records what PyTorch's caching allocator hands out, which the driver sees only as a few large blocks.
// There is one build for each release of PyTorch. The rules in tracer/recorder/recorder.h apply.
#include <c10/cuda/CUDACachingAllocator.h>

#include <string>
#include <type_traits>

#include "tracer/recorder/recorder.h"

// Returns an error message, or null.
extern "C" [[gnu::visibility("default")]] const char* oddrank_allocator_install(oddrank::Recorder* recorder) {
  const auto track = [recorder](const auto& entry) {
    using Entry = std::remove_cvref_t<decltype(entry)>;
    constexpr oddrank::Pool kPool = oddrank::Pool::kTensors;
    if (entry.action_ == Entry::ALLOC) recorder->allocated(kPool, entry.device_, entry.addr_, entry.size_);
    if (entry.action_ == Entry::FREE_REQUESTED) recorder->released(kPool, entry.addr_);
    if (entry.action_ == Entry::OOM) recorder->out_of_memory(kPool, entry.device_, entry.size_);
  };
  static std::string failure;
  try {
    c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(track);
    return nullptr;
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
    return failure.c_str();
  }
}
