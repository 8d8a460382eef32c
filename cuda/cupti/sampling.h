// Decides which work on a device is recorded, and which of it is also timed. Timing is what slows a step down.
#pragma once

namespace oddrank::cupti {

void start_sampling();
// For each launch or copy, before it is made. Returns whether to record it, and switches the timing on or off.
bool admit_work();
// Timing is never switched again.
void stop_sampling();

}  // namespace oddrank::cupti
