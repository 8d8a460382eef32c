#include "cuda/cupti/cupti_library.h"

#include <dlfcn.h>

#include "cuda/streams/driver.h"
#include "tracer/base/cupti_search.h"
#include "tracer/hooking/symbols.h"
#include "tracer/log/vocabulary.h"

namespace oddrank::cupti {

Library library{};

namespace {

// Prefers a CUPTI that the job has loaded, since a second copy would compete with it for the driver.
void* find_version_function() {
  if (void* loaded = find_next_definition("cuptiGetVersion", "libcupti.")) return loaded;
  int driver_version = 1000 * kNewestCuda;
  device::driver().get_version(&driver_version);
  for (const std::string& name : library_candidates(static_cast<unsigned>(driver_version) / 1000)) {
    if (void* opened = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return plain_dlsym()(opened, "cuptiGetVersion");
  }
  dlerror();
  return nullptr;
}

}  // namespace

std::string load_library() {
  // CUPTI 13.2 overflows its stack if it is called where there is no driver.
  if (count_loaded("libcuda.so") == 0) return "NVIDIA's driver is not loaded";
  void* get_version = find_version_function();
  if (get_version == nullptr) return kNotFound;
  std::uint32_t version = 0;
  reinterpret_cast<decltype(&cuptiGetVersion)>(get_version)(&version);
  if (std::string objection = objection_to(version); !objection.empty()) return objection;
  std::string missing;
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(find_beside(get_version, name));
    if (function == nullptr) missing = std::string("CUPTI lacks ") + name;
  };
  find(library.subscribe, "cuptiSubscribe");
  find(library.unsubscribe, "cuptiUnsubscribe");
  find(library.enable_callback, "cuptiEnableCallback");
  find(library.get_device, "cuptiGetDeviceId");
  find(library.register_buffers, "cuptiActivityRegisterCallbacks");
  find(library.enable_activity, "cuptiActivityEnable");
  find(library.disable_activity, "cuptiActivityDisable");
  find(library.flush, "cuptiActivityFlushAll");
  find(library.next_record, "cuptiActivityGetNextRecord");
  find(library.count_dropped, "cuptiActivityGetNumDroppedRecords");
  return missing;
}

int device_of(CUcontext context) {
  static __thread CUcontext known_context __attribute__((tls_model("initial-exec")));
  static __thread std::uint32_t known_device __attribute__((tls_model("initial-exec")));
  if (context == nullptr) return kUnknownDevice;
  if (context != known_context)
    known_context = library.get_device(context, &known_device) == CUPTI_SUCCESS ? context : nullptr;
  return known_context != nullptr ? static_cast<int>(known_device) : kUnknownDevice;
}

}  // namespace oddrank::cupti
