#include "launcher/job/signal_witness.h"
#include "tracer/base/system_calls.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <string>

namespace oddrank {
namespace {

// Under oddrank's name, `pkill oddrank` would look like a signal to the whole job.
void take_other_name(std::size_t command_line_bytes) {
  constexpr std::string_view kName = "signal-witness";
  prctl(PR_SET_NAME, kName.data());
  std::fill_n(program_invocation_name, command_line_bytes, '\0');
  if (command_line_bytes > kName.size()) kName.copy(program_invocation_name, kName.size());
}

[[noreturn]] void bear_witness(int socket) {
  // A sender that goes through a list of processes gets this long to reach the witness.
  constexpr timespec kPatience{0, 50'000'000};
  for (int signal = 0; read(socket, &signal, sizeof signal) == sizeof signal;) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, signal);
    const bool has_got = sigtimedwait(&wanted, nullptr, &kPatience) == signal;
    send(socket, &has_got, sizeof has_got, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

SignalWitness::SignalWitness() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  socket_ = FileDescriptor(ends[0]);
  const FileDescriptor other_end(ends[1]);
  std::ifstream file("/proc/self/cmdline");
  const std::string command_line{std::istreambuf_iterator<char>(file), {}};
  pid_ = fork();
  if (pid_ != 0) return;
  take_other_name(command_line.size());
  // It must not keep the job's output, or a lock on the run's folder, open.
  dup2(other_end.get(), 0);
  close_descriptors_from(1);
  bear_witness(0);
}

// The witness ends when its socket closes, also if oddrank is killed.
SignalWitness::~SignalWitness() {
  socket_ = FileDescriptor();
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
}

bool SignalWitness::has_got(int signal) {
  constexpr int kPatienceMs = 5000;
  pollfd answer{socket_.get(), POLLIN, 0};
  bool has_got = false;
  return send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL) == sizeof signal &&
         poll(&answer, 1, kPatienceMs) == 1 && read(socket_.get(), &has_got, sizeof has_got) == sizeof has_got &&
         has_got;
}

}  // namespace oddrank
