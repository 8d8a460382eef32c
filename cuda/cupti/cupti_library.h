// Loads CUPTI at run time, and holds the functions that oddrank calls in it.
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

// Loads CUPTI. Returns the reason for a failure, or an empty string.
std::string load_library();

// The device that the context belongs to. Each thread caches the answer.
int device_of(CUcontext context);

}  // namespace oddrank::cupti
