#include "cuda/streams/bypasses.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "cuda/streams/stream_order.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {

void note_bypass(Bypass bypass) {
  constexpr std::array kNotes{
      "device memory was shared between processes, as for a custom all-reduce: what passes through it is not seen",
      "NVSHMEM was used: its traffic is not seen",
      "kernels that communicate by themselves were launched, such as a custom all-reduce: their traffic is not seen",
      "NCCL's own calls were not recorded, because it is linked statically"};
  static constinit std::array<std::atomic<bool>, kNotes.size()> is_noted{};
  const auto index = static_cast<std::size_t>(bypass);
  if (!is_noted[index].exchange(true)) the_recorder.note_when_joined(kNotes[index]);
}

void note_if_bypass(std::string_view kernel) {
  const auto has = [&](std::string_view part) { return kernel.find(part) != std::string_view::npos; };
  // Kernel names from vLLM, SGLang, PyTorch's symmetric memory, TensorRT-LLM, DeepEP, Transformer Engine and MSCCL++.
  constexpr std::array<std::string_view, 9> kOwnKernels{"cross_device_reduce", "shot_all_reduce",  "multimem_",
                                                        "ShotAllReduce",       "allreduce_fusion", "deep_ep",
                                                        "userbuffers_",        "mscclpp",          "symmetric_memory"};
  if (has("nvshmem")) note_bypass(Bypass::kNvshmem);
  if (std::ranges::any_of(kOwnKernels, has)) note_bypass(Bypass::kOwnKernels);
  if (has("ncclDevKernel") && !is_order_followed) note_bypass(Bypass::kUnhookedNccl);
}

bool is_in_nccl(const void* address) {
  Dl_info binary{};
  return dladdr(address, &binary) != 0 && std::string_view(binary.dli_fname).find("libnccl") != std::string_view::npos;
}

}  // namespace oddrank::device
