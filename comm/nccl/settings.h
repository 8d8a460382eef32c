// Records a rank's NCCL settings. When all calls agree and still hang, a difference between ranks is the best lead.
#pragma once

#include "comm/nccl/invocation.h"

namespace oddrank::nccl {

// Writes the versions of NCCL and of the driver, and the NCCL_ variables, to the log. No secret is written.
void record_settings(const Invocation& call);

}  // namespace oddrank::nccl
