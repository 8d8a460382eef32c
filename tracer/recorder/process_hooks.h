// Tells the recorder when the process exits or forks.
#pragma once

namespace oddrank {

// Installs the hooks. It may be called again, but all callers must hold the same lock.
void watch_exit_and_fork();

// Lets a layer above the recorder add to the log as the process exits. There is room for one callback.
void call_before_exit_is_recorded(void (*callback)());

// The same for _exit, by which a forked Python process leaves. The callback may run in a signal handler.
void call_before_immediate_exit(void (*callback)());

}  // namespace oddrank
