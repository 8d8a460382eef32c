#include "tracer/device/runtime.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <span>

#include "tracer/device/stream_order.h"
#include "tracer/log/process_info.h"
#include "tracer/recorder/symbols.h"

namespace oddrank::device {
namespace {

template <class Function>
void find(Function*& function, const char* name) {
  const char* library = name[2] == 'd' ? "libcudart." : "libcuda.";
  function = reinterpret_cast<Function*>(find_next_definition(name, library));
}

// A program that links the runtime statically still has the driver.
template <class Function>
Function* find_either(const char* in_runtime, const char* in_driver) {
  Function* function = nullptr;
  find(function, in_runtime);
  if (function == nullptr) find(function, in_driver);
  return function;
}

// The legacy stream cannot be captured, and asking about it is an error while another stream is.
bool is_legacy(const void* stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 1; }

std::string spell_uuid(std::span<const unsigned char, 16> uuid) {
  if (std::ranges::count(uuid, 0) == std::ssize(uuid)) return "";
  std::string text = "GPU";
  for (std::size_t index = 0; index < uuid.size(); ++index) {
    std::array<char, 4> digits{};
    const bool begins_field = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
    std::snprintf(digits.data(), digits.size(), "%s%02x", begins_field ? "-" : "", uuid[index]);
    text += digits.data();
  }
  return text;
}

}  // namespace

const Runtime& runtime() {
  static const Runtime functions = [] {
    Runtime found{};
    find(found.get_device, "cudaGetDevice");
    if (found.get_device == nullptr) return found;
    find(found.set_device, "cudaSetDevice");

    find(found.create_event, "cudaEventCreateWithFlags");

    find(found.record_event, "cudaEventRecord");
    find(found.query_event, "cudaEventQuery");

    find(found.exchange_capture_mode, "cudaThreadExchangeStreamCaptureMode");
    return found;
  }();
  return functions;
}

int current_device() {
  const HookScope scope;
  static const auto get_device = find_either<int(int*)>("cudaGetDevice", "cuCtxGetDevice");
  int device = kUnknownDevice;
  return get_device != nullptr && get_device(&device) == kSuccess ? device : kUnknownDevice;
}

std::string identify(int device) {
  if (device == kUnknownDevice) return "";
  const HookScope scope;
  // The driver's own answer tells apart the instances of a partitioned GPU, which share a bus id.
  int (*get_uuid)(unsigned char*, int) = nullptr;
  find(get_uuid, "cuDeviceGetUuid_v2");
  std::array<unsigned char, 16> uuid{};
  if (get_uuid != nullptr && get_uuid(uuid.data(), device) == kSuccess) return spell_uuid(uuid);

  int (*get_bus_id)(char*, int, int) = nullptr;
  find(get_bus_id, "cudaDeviceGetPCIBusId");
  std::array<char, 32> bus_id{};
  return get_bus_id != nullptr && get_bus_id(bus_id.data(), bus_id.size() - 1, device) == kSuccess
             ? std::string(bus_id.data()) + " on " + own_host_name().data()
             : "";
}

bool is_capturing(const void* stream) {
  static const auto ask = find_either<int(const void*, int*)>("cudaStreamIsCapturing", "cuStreamIsCapturing");
  int status = 0;
  return !is_legacy(stream) && ask != nullptr && (ask(stream, &status) != kSuccess || status != 0);
}

std::uint64_t capture_of(const void* stream) {
  // Versions differ in how many optional results follow the id.
  using GetInfo = int(const void*, int*, std::uint64_t*, void*, void*, void*, void*);
  static const auto ask = find_either<GetInfo>("cudaStreamGetCaptureInfo", "cuStreamGetCaptureInfo_v2");
  const HookScope scope;
  int status = 0;
  std::uint64_t id = 0;
  const bool is_known =
      !is_legacy(stream) && ask != nullptr && ask(stream, &status, &id, nullptr, nullptr, nullptr, nullptr) == kSuccess;
  return is_known && status != 0 ? id : 0;
}

}  // namespace oddrank::device
