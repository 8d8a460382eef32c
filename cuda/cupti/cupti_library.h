#pragma once

#include <cupti.h>

#include <string>

namespace oddrank::cupti {

// CUPTI's functions, in the job's own copy if it has one. oddrank does not link it.
struct Library {
  decltype(&cuptiSubscribe) subscribe;
  decltype(&cuptiUnsubscribe) unsubscribe;
  decltype(&cuptiEnableCallback) enable_callback;
  decltype(&cuptiGetDeviceId) get_device;
  decltype(&cuptiActivityRegisterCallbacks) register_buffers;
  decltype(&cuptiActivityEnable) enable_activity;
  decltype(&cuptiActivityDisable) disable_activity;
  decltype(&cuptiActivityFlushAll) flush;
  decltype(&cuptiActivityGetNextRecord) next_record;
  decltype(&cuptiActivityGetNumDroppedRecords) count_dropped;
};

extern Library library;

// Returns why it could not be loaded, or nothing.
std::string load_library();

// Cached for the thread.
int device_of(CUcontext context);

}  // namespace oddrank::cupti
