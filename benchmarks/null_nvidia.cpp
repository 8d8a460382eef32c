// NCCL and CUPTI with nothing in them, so that what is measured is oddrank alone. With NCCL_PROFILER_PLUGIN set,
// each collective tells the plugin what the real library does on the caller's thread.
#include <cupti.h>
#include <dlfcn.h>
#include <nccl.h>

#include <cstdlib>

#include "benchmarks/null_nvidia.h"
#include "comm/nccl/plugin_abi.h"

namespace profiler = oddrank::nccl::profiler;

namespace {

const profiler::Plugin* plugin = nullptr;
CUpti_CallbackFunc subscriber = nullptr;

ncclResult_t all_reduce() {
  if (plugin == nullptr) return ncclSuccess;
  profiler::Event event{profiler::kCollectiveCall};
  void* call = nullptr;
  void* task = nullptr;
  plugin->start_event(nullptr, &call, &event);
  plugin->stop_event(call);
  event = {.type = profiler::kCollective, .parent = call, .collective = {.channels = 1}};
  plugin->start_event(nullptr, &task, &event);
  plugin->stop_event(task);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int /*nranks*/, ncclUniqueId /*commId*/, int /*rank*/) {
  *comm = reinterpret_cast<ncclComm_t>(&plugin);
  if (const char* path = std::getenv("NCCL_PROFILER_PLUGIN")) {
    plugin = static_cast<profiler::Plugin*>(dlsym(dlopen(path, RTLD_NOW), "ncclProfiler_v5"));
    void* context = nullptr;
    int mask = 0;
    plugin->init(&context, 0, &mask, "", 1, 1, 0, nullptr);
  }
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) {
  return all_reduce();
}
ncclResult_t pncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) {
  return ncclSuccess;
}

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* /*subscriber*/, CUpti_CallbackFunc callback, void* /*userdata*/) {
  subscriber = callback;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(std::uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetDeviceId(CUcontext, std::uint32_t*) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityFlushAll(std::uint32_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNextRecord(std::uint8_t*, size_t, CUpti_Activity**) {
  return CUPTI_ERROR_MAX_LIMIT_REACHED;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, std::uint32_t, size_t*) { return CUPTI_SUCCESS; }

CUpti_CallbackFunc subscribed_callback() { return subscriber; }
