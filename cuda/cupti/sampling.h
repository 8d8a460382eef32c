// Decides which work on a device is recorded, and which of it is also timed. Timing is what slows a step down.
#pragma once

namespace oddrank::cupti {

void start_sampling();
// Call this before each launch or copy. It switches timing on or off, and returns whether to record the work.
bool admit_work();
// After this call, timing is never switched on or off again.
void stop_sampling();

}  // namespace oddrank::cupti
