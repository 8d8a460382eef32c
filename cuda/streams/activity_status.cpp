#include "cuda/streams/activity_status.h"

#include "tracer/recorder/process_hooks.h"

namespace oddrank::device {
namespace {

[[gnu::constructor]] void note_other_tool_at_exit() {
  call_before_exit_is_recorded([] {
    if (is_driver_taken_by_another_tool()) note_unrecorded_activity();
  });
}

}  // namespace
}  // namespace oddrank::device
