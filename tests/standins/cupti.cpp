// libcupti: one subscriber, and activity records in the real layouts, handed over only in whole buffers.
#include <atomic>
#include <cstring>
#include <mutex>

#include "tests/standins/device.h"

namespace {

using namespace standin;

#if CUPTI_API_VERSION >= 130000
using KernelRecord = CUpti_ActivityKernel10;
using CopyRecord = CUpti_ActivityMemcpy6;
#else
using KernelRecord = CUpti_ActivityKernel9;
using CopyRecord = CUpti_ActivityMemcpy5;
#endif

CUpti_CallbackFunc callback = nullptr;
void* user_data = nullptr;
std::array<bool, CUPTI_DRIVER_TRACE_CBID_SIZE> is_enabled{};

std::recursive_mutex mutex;
std::array<std::atomic<bool>, CUPTI_ACTIVITY_KIND_COUNT> is_collected{};
CUpti_BuffersCallbackRequestFunc request = nullptr;
CUpti_BuffersCallbackCompleteFunc complete = nullptr;
std::uint8_t* buffer = nullptr;
std::size_t capacity = 0;
std::size_t used = 0;

void deliver() {
  if (buffer != nullptr) complete(nullptr, 0, buffer, capacity, used);
  buffer = nullptr;
  capacity = used = 0;
}

template <class Record>
void append(Record record, CUpti_ActivityKind kind, const Activity& activity) {
  const std::lock_guard guard(mutex);
  record.kind = kind;
  record.start = activity.start;
  record.end = activity.end;
  record.deviceId = static_cast<std::uint32_t>(activity.device);
  record.correlationId = activity.correlation;
  record.graphId = activity.graph;
  if (used + sizeof record > capacity) deliver();
  std::size_t max_records = 0;
  if (buffer == nullptr) request(&buffer, &capacity, &max_records);
  std::memcpy(buffer + used, &record, sizeof record);
  used += sizeof record;
}

void collect(const Activity& activity) {
  if (activity.kernel == nullptr) {
    CopyRecord copy{};
    copy.bytes = activity.bytes;
    return append(copy, CUPTI_ACTIVITY_KIND_MEMCPY, activity);
  }
  KernelRecord kernel{};
  const auto size = [&](std::size_t index) { return static_cast<std::int32_t>(activity.shape[index]); };
  kernel.gridX = size(0);
  kernel.gridY = size(1);
  kernel.gridZ = size(2);
  kernel.blockX = size(3);
  kernel.blockY = size(4);
  kernel.blockZ = size(5);
  kernel.name = activity.kernel->name.c_str();
  append(kernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, activity);
}

}  // namespace

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  *version = static_cast<std::uint32_t>(setting("STANDIN_CUPTI_VERSION", CUPTI_API_VERSION));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc function, void* userdata) {
  if (callback != nullptr || setting("STANDIN_CUPTI_TAKEN", 0) != 0)
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&callback);
  callback = function;
  user_data = userdata;
  observer().on_call = [](CUpti_CallbackId id, const CUpti_CallbackData& call) {
    if (is_enabled[id]) callback(user_data, CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  };
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  is_enabled = {};
  callback = nullptr;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(std::uint32_t enable, CUpti_SubscriberHandle /*subscriber*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) is_enabled.at(cbid) = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, std::uint32_t* deviceId) {
  *deviceId = static_cast<std::uint32_t>(device_of(context));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted) {
  const std::lock_guard guard(mutex);
  request = funcBufferRequested;
  complete = funcBufferCompleted;
  observer().on_activity = collect;
  observer().wants = [](const Activity& activity) {
    return is_collected[activity.kernel != nullptr ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : CUPTI_ACTIVITY_KIND_MEMCPY]
        .load();
  };
  return CUPTI_SUCCESS;
}

// Records that are under way would have times from two clocks.
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc /*funcTimestamp*/) {
  return !is_collected[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const std::lock_guard guard(mutex);
  is_collected.at(kind) = true;
  return kind != CUPTI_ACTIVITY_KIND_KERNEL ? CUPTI_SUCCESS : CUPTI_ERROR_NOT_COMPATIBLE;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const std::lock_guard guard(mutex);
  is_collected.at(kind) = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t /*flag*/) {
  const std::lock_guard guard(mutex);
  deliver();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* records, size_t validBufferSizeBytes, CUpti_Activity** record) {
  std::uint8_t* next = records;
  if (*record != nullptr) {
    next = reinterpret_cast<std::uint8_t*>(*record) +
           ((*record)->kind == CUPTI_ACTIVITY_KIND_MEMCPY ? sizeof(CopyRecord) : sizeof(KernelRecord));
  }
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return next < records + validBufferSizeBytes ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*streamId*/, size_t* dropped) {
  *dropped = 0;
  return CUPTI_SUCCESS;
}
