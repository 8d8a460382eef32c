// What the device has run, and for how long. CUPTI hands this over in buffers, late, so no verdict rests on it.
#pragma once

namespace oddrank::cupti {

bool start_activity();
// Delivers what is left.
void stop_activity();

}  // namespace oddrank::cupti
