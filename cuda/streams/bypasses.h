// Ways for data to pass between devices that no hook follows. Where one is noticed, the report says so.
#pragma once

#include <cstdint>
#include <string_view>

namespace oddrank::device {

enum class Bypass : std::uint8_t { kSharedMemory, kNvshmem, kOwnKernels, kUnhookedNccl };

void note_bypass(Bypass bypass);
// Some kernels give it away by their names.
void note_if_bypass(std::string_view kernel);

[[nodiscard]] bool is_in_nccl(const void* address);

}  // namespace oddrank::device
