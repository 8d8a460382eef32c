// Tells whether a signal that oddrank has got was sent to the job as well.
#pragma once

#include <sys/types.h>

#include "tracer/base/file_descriptor.h"

namespace oddrank {

// A signal does not say whether it went to one process, to its group, or to all that a scheduler started. The witness
// is an idle process beside the job, which nobody signals on purpose.
class SignalWitness {
 public:
  // The signals in question must be blocked already.
  SignalWitness();
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;
  ~SignalWitness();

  [[nodiscard]] pid_t pid() const { return pid_; }
  // Each signal that the witness has got answers one question.
  bool has_got(int signal);

 private:
  FileDescriptor socket_;
  pid_t pid_ = -1;
};

}  // namespace oddrank
