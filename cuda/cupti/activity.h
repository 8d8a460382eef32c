// What the device has run, and for how long. CUPTI hands this over in buffers, late, so no verdict rests on it.
#pragma once

namespace oddrank::cupti {

bool prepare_activity();
// It applies to what is launched from now on.
bool switch_activity(bool is_on);
// Delivers what is left.
void finish_activity();

}  // namespace oddrank::cupti
