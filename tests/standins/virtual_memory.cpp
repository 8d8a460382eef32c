// libcuda: memory that is created, mapped and shared in separate steps. Each piece is an anonymous file, so NCCL's
// connections between processes are real.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "tests/standins/device.h"

namespace {

using namespace standin;
using Handle = CUmemGenericAllocationHandle;

constexpr std::size_t kGranularity = 2 << 20;
constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Piece {
  int file;
  CUmemLocation location;
  std::atomic<int> references = 1;
};

struct Mapping {
  CUdeviceptr start;
  std::size_t bytes;
  Piece* piece;
};

std::mutex& mutex = *new std::mutex;
std::map<CUdeviceptr, Mapping>& mappings = *new std::map<CUdeviceptr, Mapping>;

Piece& resolve(Handle handle) { return *reinterpret_cast<Piece*>(handle); }

void release(Piece& piece) {
  if (--piece.references != 0) return;
  close(piece.file);
  delete &piece;
}

// Its piece is null if there is none.
Mapping mapping_at(CUdeviceptr address) {
  const std::lock_guard guard(mutex);
  auto entry = mappings.upper_bound(address);
  if (entry == mappings.begin() || address >= (--entry)->first + entry->second.bytes) return {};
  return entry->second;
}

CUresult verdict(bool has_succeeded) { return has_succeeded ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

}  // namespace

CUresult cuMemGetAllocationGranularity(std::size_t* granularity, const CUmemAllocationProp* /*prop*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *granularity = kGranularity;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(Handle* handle, std::size_t size, const CUmemAllocationProp* prop, unsigned long long flags) {
  TRACED(cuMemCreate, handle, size, prop, flags) {
    *handle = reinterpret_cast<Handle>(new Piece{memfd_create("device", MFD_CLOEXEC), prop->location});
    return verdict(ftruncate(resolve(*handle).file, static_cast<off_t>(size)) == 0);
  };
}

CUresult cuMemRelease(Handle handle) {
  TRACED(cuMemRelease, handle) {
    release(resolve(handle));
    return CUDA_SUCCESS;
  };
}

CUresult cuMemAddressReserve(CUdeviceptr* ptr, std::size_t size, std::size_t alignment, CUdeviceptr /*addr*/,
                             unsigned long long /*flags*/) {
  alignment = std::max(alignment, kGranularity);
  void* area = mmap(nullptr, size + alignment, PROT_NONE, kReserved, -1, 0);
  *ptr = (reinterpret_cast<CUdeviceptr>(area) + alignment - 1) / alignment * alignment;
  return verdict(area != MAP_FAILED);
}

CUresult cuMemAddressFree(CUdeviceptr ptr, std::size_t size) {
  return verdict(munmap(reinterpret_cast<void*>(ptr), size) == 0);
}

CUresult cuMemMap(CUdeviceptr ptr, std::size_t size, std::size_t offset, Handle handle, unsigned long long flags) {
  TRACED(cuMemMap, ptr, size, offset, handle, flags) {
    Piece& piece = resolve(handle);
    ++piece.references;
    const std::lock_guard guard(mutex);
    mappings[ptr] = {ptr, size, &piece};
    return verdict(mmap(reinterpret_cast<void*>(ptr), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, piece.file,
                        static_cast<off_t>(offset)) != MAP_FAILED);
  };
}

CUresult cuMemUnmap(CUdeviceptr ptr, std::size_t size) {
  TRACED(cuMemUnmap, ptr, size) {
    const std::lock_guard guard(mutex);
    for (auto entry = mappings.lower_bound(ptr); entry != mappings.end() && entry->first < ptr + size;) {
      release(*entry->second.piece);
      entry = mappings.erase(entry);
    }
    return verdict(mmap(reinterpret_cast<void*>(ptr), size, PROT_NONE, kReserved | MAP_FIXED, -1, 0) != MAP_FAILED);
  };
}

CUresult cuMemSetAccess(CUdeviceptr /*ptr*/, std::size_t /*size*/, const CUmemAccessDesc* /*desc*/,
                        std::size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(Handle* handle, void* addr) {
  TRACED(cuMemRetainAllocationHandle, handle, addr) {
    Piece* piece = mapping_at(reinterpret_cast<CUdeviceptr>(addr)).piece;
    if (piece != nullptr) ++piece->references;
    *handle = reinterpret_cast<Handle>(piece);
    return verdict(piece != nullptr);
  };
}

CUresult cuMemGetAddressRange(CUdeviceptr* pbase, std::size_t* psize, CUdeviceptr dptr) {
  const Mapping mapping = mapping_at(dptr);
  const auto [start, bytes] = mapping.piece != nullptr ? std::pair(mapping.start, mapping.bytes) : allocation_at(dptr);
  if (pbase != nullptr) *pbase = start;
  if (psize != nullptr) *psize = bytes;
  return verdict(start != 0);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* prop, Handle handle) {
  *prop = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, resolve(handle).location};
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* shareableHandle, Handle handle, CUmemAllocationHandleType /*handleType*/,
                                      unsigned long long /*flags*/) {
  *static_cast<int*>(shareableHandle) = dup(resolve(handle).file);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(Handle* handle, void* osHandle, CUmemAllocationHandleType /*shHandleType*/) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE};
  location.id = current_device();
  *handle =
      reinterpret_cast<Handle>(new Piece{dup(static_cast<int>(reinterpret_cast<std::intptr_t>(osHandle))), location});
  return CUDA_SUCCESS;
}

// NCCL asks for the kind of memory, and for flags that are all off.
CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr /*ptr*/) {
  *static_cast<int*>(data) = attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0;
  return CUDA_SUCCESS;
}
