// Device memory, by each of the driver's ways to take it and give it back.
#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/cupti/callbacks.h"
#include "cuda/cupti/cupti_library.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/memory_ledger.h"

namespace oddrank::cupti {
namespace {

// Handles share the ledger with addresses, which never have the top bit.
template <class Handle>
std::uint64_t key_of(Handle handle) {
  return (std::uint64_t)handle | 1ULL << 63;  // Some are pointers, and some integers.
}

template <class Address>
void account(const CUpti_CallbackData& call, int device, std::uint64_t bytes, Address address) {
  if (is_own_work) return;
  if (has_succeeded(call)) {
    memory_ledger().add(Pool::kDriver, device, address(), bytes);
  } else if (!is_entry(call) && result_of(call) == CUDA_ERROR_OUT_OF_MEMORY) {
    memory_ledger().refuse(Pool::kDriver, device, bytes);
  }
}

template <class Parameters>
void on_allocation(const CUpti_CallbackData& call) {
  const auto& request = parameters_of<Parameters>(call);
  account(call, device_of(call.context), request.bytesize, [&] { return *request.dptr; });
}

void on_pitched_allocation(const CUpti_CallbackData& call) {
  const auto& request = parameters_of<cuMemAllocPitch_v2_params>(call);
  const std::size_t width = has_succeeded(call) ? *request.pPitch : request.WidthInBytes;
  account(call, device_of(call.context), width * request.Height, [&] { return *request.dptr; });
}

// A free is recorded on entry, since another thread may be given the address before the call returns.
template <class Parameters>
void on_free(const CUpti_CallbackData& call) {
  if (is_entry(call)) memory_ledger().remove(Pool::kDriver, parameters_of<Parameters>(call).dptr);
}

// The driver does not say how it pads an array, so this is the size of its elements.
template <class Descriptor>
std::uint64_t bytes_of(const Descriptor* array) {
  if (array == nullptr) return 0;
  const CUarray_format format = array->Format;
  const bool is_wide =
      format == CU_AD_FORMAT_UNSIGNED_INT32 || format == CU_AD_FORMAT_SIGNED_INT32 || format == CU_AD_FORMAT_FLOAT;
  const bool is_half =
      format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 || format == CU_AD_FORMAT_HALF;
  std::uint64_t bytes = array->Width * std::max<std::size_t>(array->Height, 1) * array->NumChannels *
                        (is_wide   ? 4
                         : is_half ? 2
                                   : 1);
  if constexpr (requires { array->Depth; }) bytes *= std::max<std::size_t>(array->Depth, 1);
  return bytes;
}

template <class Parameters>
void on_array(const CUpti_CallbackData& call) {
  const auto& request = parameters_of<Parameters>(call);
  account(call, device_of(call.context), bytes_of(request.pAllocateArray), [&] { return key_of(*request.pHandle); });
}

void on_mipmapped_array(const CUpti_CallbackData& call) {
  const auto& request = parameters_of<cuMipmappedArrayCreate_params>(call);
  account(call, device_of(call.context), bytes_of(request.pMipmappedArrayDesc),
          [&] { return key_of(*request.pHandle); });
}

void on_array_destruction(const CUpti_CallbackData& call) {
  if (is_entry(call)) memory_ledger().remove(Pool::kDriver, key_of(parameters_of<void*>(call)));
}

// Physical memory lives until its handle has been released and every mapping of it is gone.
class PhysicalMemory {
 public:
  using Handle = CUmemGenericAllocationHandle;

  void create(Handle handle) {
    const std::lock_guard guard(lock_);
    references_[handle] = 1;
  }

  void retain(Handle handle, CUdeviceptr mapped_at = 0) {
    const std::lock_guard guard(lock_);
    const auto known = references_.find(handle);
    if (known == references_.end()) return;  // Imported from another process, or not on a device.
    ++known->second;
    if (mapped_at != 0) mappings_[mapped_at] = handle;
  }

  void release(Handle handle) {
    const std::lock_guard guard(lock_);
    drop(handle);
  }

  void unmap(CUdeviceptr address, std::size_t bytes) {
    const std::lock_guard guard(lock_);
    for (auto entry = mappings_.lower_bound(address); entry != mappings_.end() && entry->first < address + bytes;) {
      drop(entry->second);
      entry = mappings_.erase(entry);
    }
  }

 private:
  void drop(Handle handle) {
    const auto known = references_.find(handle);
    if (known == references_.end() || --known->second > 0) return;
    references_.erase(known);
    memory_ledger().remove(Pool::kDriver, key_of(handle));
  }

  SpinLock lock_;
  std::map<Handle, int> references_;
  std::map<CUdeviceptr, Handle> mappings_;
};

PhysicalMemory& physical_memory() {
  static constinit std::atomic<PhysicalMemory*> instance{nullptr};
  return create_once(instance);
}

void on_creation(const CUpti_CallbackData& call) {
  const auto& request = parameters_of<cuMemCreate_params>(call);
  if (request.prop == nullptr || request.prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return;
  account(call, request.prop->location.id, request.size, [&] { return key_of(*request.handle); });
  if (has_succeeded(call)) physical_memory().create(*request.handle);
}

// A reset leaves memory from cuMemCreate and from pools alone, but programs that reset are about to end.
void on_reset(const CUpti_CallbackData& call) {
  if (has_succeeded(call)) memory_ledger().remove_all_on(parameters_of<CUdevice>(call));
}

}  // namespace

void add_memory_callbacks(Callbacks& callbacks) {
  ODDRANK_CALLBACK(cuMemAlloc_v2) = on_allocation<cuMemAlloc_v2_params>;
  ODDRANK_CALLBACK(cuMemAllocManaged) = on_allocation<cuMemAllocManaged_params>;
  ODDRANK_CALLBACK(cuMemAllocPitch_v2) = on_pitched_allocation;
  ODDRANK_CALLBACK(cuMemAllocAsync) = ODDRANK_CALLBACK(cuMemAllocAsync_ptsz) = on_allocation<cuMemAllocAsync_params>;
  ODDRANK_CALLBACK(cuMemAllocFromPoolAsync) = ODDRANK_CALLBACK(cuMemAllocFromPoolAsync_ptsz) =
      on_allocation<cuMemAllocFromPoolAsync_params>;
  ODDRANK_CALLBACK(cuMemFree_v2) = on_free<cuMemFree_v2_params>;
  ODDRANK_CALLBACK(cuMemFreeAsync) = ODDRANK_CALLBACK(cuMemFreeAsync_ptsz) = on_free<cuMemFreeAsync_params>;

  ODDRANK_CALLBACK(cuArrayCreate_v2) = on_array<cuArrayCreate_v2_params>;
  ODDRANK_CALLBACK(cuArray3DCreate_v2) = on_array<cuArray3DCreate_v2_params>;
  ODDRANK_CALLBACK(cuMipmappedArrayCreate) = on_mipmapped_array;
  ODDRANK_CALLBACK(cuArrayDestroy) = ODDRANK_CALLBACK(cuMipmappedArrayDestroy) = on_array_destruction;

  ODDRANK_CALLBACK(cuMemCreate) = on_creation;
  ODDRANK_CALLBACK(cuMemMap) = [](const CUpti_CallbackData& call) {
    const auto& mapping = parameters_of<cuMemMap_params>(call);
    if (has_succeeded(call)) physical_memory().retain(mapping.handle, mapping.ptr);
  };
  ODDRANK_CALLBACK(cuMemRetainAllocationHandle) = [](const CUpti_CallbackData& call) {
    if (has_succeeded(call)) physical_memory().retain(*parameters_of<cuMemRetainAllocationHandle_params>(call).handle);
  };
  ODDRANK_CALLBACK(cuMemUnmap) = [](const CUpti_CallbackData& call) {
    const auto& range = parameters_of<cuMemUnmap_params>(call);
    if (is_entry(call)) physical_memory().unmap(range.ptr, range.size);
  };
  ODDRANK_CALLBACK(cuMemRelease) = [](const CUpti_CallbackData& call) {
    if (is_entry(call)) physical_memory().release(parameters_of<cuMemRelease_params>(call).handle);
  };
  ODDRANK_CALLBACK(cuDevicePrimaryCtxReset) = ODDRANK_CALLBACK(cuDevicePrimaryCtxReset_v2) = on_reset;
}

}  // namespace oddrank::cupti
