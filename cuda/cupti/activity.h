// Records what the device has run, and for how long. CUPTI delivers these records late, so no verdict rests on them.
#pragma once

namespace oddrank::cupti {

bool prepare_activity();
// Switches timing on or off for the work that is launched from now on.
bool switch_activity(bool is_on);
// Delivers the records that CUPTI still holds.
void finish_activity();

}  // namespace oddrank::cupti
