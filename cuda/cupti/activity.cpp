#include "cuda/cupti/activity.h"

#include <cstdlib>

#include "cuda/cupti/cupti_library.h"
#include "cuda/cupti/kernel_names.h"
#include "tracer/log/clock.h"

namespace oddrank::cupti {
namespace {

// Buffers are small, so that a killed rank loses little. CUPTI_ACTIVITY_KIND_KERNEL would serialise the kernels.
constexpr std::size_t kBufferBytes = 256U << 10;
constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                            CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

// The layouts of CUDA 12. Later ones add fields at the end.
using Kernel = CUpti_ActivityKernel9;
using Copy = CUpti_ActivityMemcpy5;
using PeerCopy = CUpti_ActivityMemcpyPtoP4;
using Fill = CUpti_ActivityMemset4;

#if CUPTI_API_VERSION >= 130000
#define SAME_PLACE(Old, New, field) (offsetof(Old, field) == offsetof(New, field))
static_assert(SAME_PLACE(Kernel, CUpti_ActivityKernel10, start) && SAME_PLACE(Kernel, CUpti_ActivityKernel10, name) &&
              SAME_PLACE(Kernel, CUpti_ActivityKernel10, graphId) && SAME_PLACE(Copy, CUpti_ActivityMemcpy6, graphId));
#endif

void request_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(kBufferBytes));
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *max_records = 0;
}

// CUPTI's clock is CLOCK_REALTIME.
template <class Record>
void record(const CUpti_Activity& activity, WorkKind kind, Nanoseconds clock_lead) {
  const auto& done = reinterpret_cast<const Record&>(activity);
  if (done.start == 0 || done.end < done.start) return;  // Flushed before it had finished.
  format::Execution execution{.start = done.start - clock_lead,
                              .duration = done.end - done.start,
                              .correlation = done.correlationId,
                              .device = static_cast<std::int16_t>(done.deviceId),
                              .kind = kind,
                              .is_in_graph = done.graphId != 0};
  if constexpr (requires { done.name; }) {
    if (done.name != nullptr && std::string_view(done.name).starts_with("oddrank_")) return;
    const auto wide = [](std::int32_t size) { return static_cast<std::uint32_t>(size); };
    const auto narrow = [](std::int32_t size) { return static_cast<std::uint16_t>(size); };
    execution.name = name_of_kernel(nullptr, done.name);
    execution.grid = {wide(done.gridX), wide(done.gridY), wide(done.gridZ)};
    execution.block = {narrow(done.blockX), narrow(done.blockY), narrow(done.blockZ)};
  } else {
    execution.bytes = done.bytes;
  }
  the_recorder.append(format::Lane::kActivity, execution);
}

void take_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t /*bytes*/,
                 std::size_t used) {
  const Nanoseconds clock_lead = read_clock(CLOCK_REALTIME) - read_clock();
  CUpti_Activity* next = nullptr;
  while (used != 0 && the_recorder.is_recording() && library.next_record(buffer, used, &next) == CUPTI_SUCCESS) {
    switch (next->kind) {
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: record<Kernel>(*next, WorkKind::kKernel, clock_lead); break;
      case CUPTI_ACTIVITY_KIND_MEMCPY: record<Copy>(*next, WorkKind::kCopy, clock_lead); break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2: record<PeerCopy>(*next, WorkKind::kCopy, clock_lead); break;
      case CUPTI_ACTIVITY_KIND_MEMSET: record<Fill>(*next, WorkKind::kFill, clock_lead); break;
      default: break;
    }
  }
  std::free(buffer);
  std::size_t dropped = 0;
  if (library.count_dropped(context, stream, &dropped) == CUPTI_SUCCESS && dropped != 0) {
    the_recorder.note(NoteKind::kRemark, "CUPTI dropped the durations of some kernels");
  }
}

}  // namespace

bool prepare_activity() { return library.register_buffers(request_buffer, take_buffer) == CUPTI_SUCCESS; }

bool switch_activity(bool is_on) {
  bool has_switched = true;
  for (const CUpti_ActivityKind kind : kKinds)
    has_switched &= (is_on ? library.enable_activity : library.disable_activity)(kind) == CUPTI_SUCCESS;
  return has_switched;
}

void finish_activity() {
  switch_activity(false);
  library.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

}  // namespace oddrank::cupti
