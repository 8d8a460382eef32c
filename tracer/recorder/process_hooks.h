// Tells the recorder how the process ends. Both functions may be called again, under one lock.
#pragma once

namespace oddrank {

void watch_exit_and_fork();
void watch_fatal_signals();

}  // namespace oddrank
