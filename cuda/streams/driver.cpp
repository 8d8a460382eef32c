#include "cuda/streams/driver.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <span>

#include "tracer/hooking/symbols.h"
#include "tracer/log/vocabulary.h"

namespace oddrank::device {
namespace {

template <class... Arguments>
void find(DriverFunction<Arguments...>& function, const char* name) {
  function.address = reinterpret_cast<int (*)(Arguments...)>(find_next_definition(name, "libcuda."));
}

const Driver* find_driver() {
  auto* found = new Driver;
  find(found->get_version, "cuDriverGetVersion");
  find(found->get_device, "cuCtxGetDevice");
  find(found->get_uuid, "cuDeviceGetUuid_v2");
  find(found->retain_context, "cuDevicePrimaryCtxRetain");
  find(found->release_context, "cuDevicePrimaryCtxRelease_v2");
  find(found->push_context, "cuCtxPushCurrent_v2");
  find(found->pop_context, "cuCtxPopCurrent_v2");
  find(found->create_event, "cuEventCreate");
  find(found->record_event, "cuEventRecord");
  find(found->query_event, "cuEventQuery");
  find(found->destroy_event, "cuEventDestroy_v2");
  find(found->exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(found->get_capture, "cuStreamGetCaptureInfo_v2");
  return found;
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

const Driver& driver() {
  static constexpr Driver kAbsent{};
  static constinit std::atomic<const Driver*> known{nullptr};
  if (known.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    if (count_loaded("libcuda.so") == 0) return kAbsent;
    known.store(find_driver(), std::memory_order_release);
  }
  return *known.load(std::memory_order_acquire);
}

int current_device() {
  int device = kUnknownDevice;
  return driver().get_device(&device) == kSuccess ? device : kUnknownDevice;
}

int chosen_device() { return std::max(current_device(), 0); }

// The driver's own answer tells apart the instances of a partitioned GPU, which share a bus id.
std::string identify(int device) {
  std::array<unsigned char, 16> uuid{};
  return driver().get_uuid(uuid.data(), device) == kSuccess ? spell_uuid(uuid) : "";
}

bool is_capturing(const void* stream) {
  int status = 0;
  return !is_legacy(stream) && driver().get_capture(stream, &status, nullptr, nullptr, nullptr, nullptr) == kSuccess &&
         status != 0;
}

std::uint64_t capture_of(const void* stream) {
  int status = 0;
  std::uint64_t id = 0;
  const bool is_known =
      !is_legacy(stream) && driver().get_capture(stream, &status, &id, nullptr, nullptr, nullptr) == kSuccess;
  return is_known && status != 0 ? id : 0;
}

}  // namespace oddrank::device
