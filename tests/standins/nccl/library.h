// One loaded copy of NVIDIA's NCCL, as far as the simulated kernel has to know it.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

#include "tests/standins/device.h"

namespace standin::nccl {

struct Member {
  std::size_t offset;  // both in bits
  std::size_t size;
};

struct Library {
  std::map<std::string, Member, std::less<>> layout;  // as layout.py prints it
  const void* const* kernel_of_function = nullptr;    // NCCL's ncclDevKernelForFunc
};

// One of NCCL's structures, whose members are found by name.
class Structure {
 public:
  Structure(const Library& library, std::string type, const void* address)
      : library_(&library), type_(std::move(type)), address_(static_cast<char*>(const_cast<void*>(address))) {}

  [[nodiscard]] std::uint64_t operator[](std::string_view name) const {
    const Member member = find(name);
    std::uint64_t word = 0;
    std::memcpy(&word, address_ + member.offset / 8, (member.offset % 8 + member.size + 7) / 8);
    return member.size == 64 ? word : word >> member.offset % 8 & ((std::uint64_t{1} << member.size) - 1);
  }
  [[nodiscard]] int integer(std::string_view name) const { return static_cast<int>((*this)[name]); }

  template <class T>
  [[nodiscard]] T* pointer(std::string_view name) const {
    return reinterpret_cast<T*>((*this)[name]);
  }

  template <class T>
  [[nodiscard]] T* address_of(std::string_view name) const {
    return reinterpret_cast<T*>(address_ + find(name).offset / 8);
  }

  [[nodiscard]] char* address() const { return address_; }
  [[nodiscard]] std::size_t bytes() const { return library_->layout.at(type_).size / 8; }

  // The index-th of an array that begins at that address.
  [[nodiscard]] Structure at(std::string type, const void* array, std::size_t index = 0) const {
    Structure element(*library_, std::move(type), array);
    element.address_ += index * element.bytes();
    return element;
  }

 private:
  [[nodiscard]] Member find(std::string_view name) const {
    return library_->layout.at(type_ + "." + std::string(name));
  }

  const Library* library_;
  std::string type_;
  char* address_;
};

// What a launch of any of the library's kernels does.
Work bind_kernel(const Library& library, void** extra);

}  // namespace standin::nccl
