// Gives each kernel's name an id in the log.
#pragma once

#include <array>
#include <memory>

#include "cuda/streams/bypasses.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::cupti {

// Names are long, so each is hashed once. They are demangled only when someone reads the log. Not thread-safe.
class KernelNames {
 public:
  // The cache's key is made of both addresses, so a name is mistaken only if both are reused together.
  NameId find(const void* function, const char* name) {
    if (name == nullptr) return 0;
    const std::uint64_t key =
        mix(reinterpret_cast<std::uintptr_t>(function) << 20, reinterpret_cast<std::uintptr_t>(name));
    Entry& entry = entries_[(key >> 32) % entries_.size()];
    if (entry.key != key) {
      entry = {key, the_recorder.define_name(name)};
      device::note_if_bypass(name);
    }
    return entry.id;
  }

 private:
  struct Entry {
    std::uint64_t key;
    NameId id;
  };

  std::array<Entry, 2048> entries_{};
};

inline NameId name_of_kernel(const void* function, const char* name) {
  std::shared_ptr<void>& names = this_thread().kernel_names;
  if (!names) names = std::make_shared<KernelNames>();
  return static_cast<KernelNames*>(names.get())->find(function, name);
}

}  // namespace oddrank::cupti
