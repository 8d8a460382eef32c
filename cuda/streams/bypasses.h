// Notes in the log when data passes between devices in a way that no hook follows, so that the report can say so.
#pragma once

#include <cstdint>
#include <string_view>

namespace oddrank::device {

enum class Bypass : std::uint8_t { kSharedMemory, kNvshmem, kOwnKernels, kUnhookedNccl };

void note_bypass(Bypass bypass);
// Notes a bypass if the kernel's name reveals one.
void note_if_bypass(std::string_view kernel);

[[nodiscard]] bool is_in_nccl(const void* address);

}  // namespace oddrank::device
