// Tells the recorder when the process exits or forks.
#pragma once

namespace oddrank {

// May be called again, under one lock.
void watch_exit_and_fork();

}  // namespace oddrank
