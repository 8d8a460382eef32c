// Tells the recorder when the process exits or forks.
#pragma once

namespace oddrank {

// May be called again, under one lock.
void watch_exit_and_fork();

// Lets a layer above the recorder add to the log as the process exits. There is room for one callback.
void call_before_exit_is_recorded(void (*callback)());

}  // namespace oddrank
