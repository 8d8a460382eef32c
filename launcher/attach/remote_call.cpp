#include "launcher/attach/remote_call.h"

#include <stdexcept>

#ifdef __x86_64__

#include <dlfcn.h>
#include <elf.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <filesystem>

#include "launcher/inspection/blockages.h"
#include "launcher/inspection/native_stacks.h"
#include "launcher/inspection/paused_thread.h"

namespace oddrank {
namespace {

// A thread that sleeps in one of these calls holds none of the C library's locks, unless it waits for one.
bool sleeps_safely(long system_call) {
  constexpr std::array<long, 8> kSleeps{SYS_futex,           SYS_poll,      SYS_ppoll, SYS_select, SYS_pselect6,
                                        SYS_clock_nanosleep, SYS_nanosleep, SYS_read};
  return std::ranges::count(kSleeps, system_call) != 0;
}

class BorrowedThread {
 public:
  explicit BorrowedThread(pid_t thread) : thread_(thread), paused_(thread) {
    is_usable_ = paused_ && ptrace(PTRACE_GETREGS, thread, nullptr, &saved_) == 0 &&
                 ptrace(PTRACE_GETREGSET, thread, NT_X86_XSTATE, &vector_state_) == 0 &&
                 ptrace(PTRACE_GETSIGMASK, thread, sizeof mask_, &mask_) == 0 &&
                 sleeps_safely(static_cast<long>(saved_.orig_rax));
    constexpr std::uint64_t kRedZone = 256;
    stack_ = saved_.rsp - kRedZone;
    // The program's handlers must not run within the call. Its end is a SIGSEGV, which must not be blocked.
    std::uint64_t all_but_fault = ~(1ULL << (SIGSEGV - 1));
    if (is_usable_) ptrace(PTRACE_SETSIGMASK, thread, sizeof all_but_fault, &all_but_fault);
  }
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;
  // The kernel then starts the interrupted system call again.
  ~BorrowedThread() {
    if (!is_usable_) return;
    ptrace(PTRACE_SETREGS, thread_, nullptr, &saved_);
    ptrace(PTRACE_SETREGSET, thread_, NT_X86_XSTATE, &vector_state_);
    ptrace(PTRACE_SETSIGMASK, thread_, sizeof mask_, &mask_);
  }

  explicit operator bool() const { return is_usable_; }

  std::uint64_t push(std::string bytes) {
    constexpr std::uint64_t kAlignment = 16;
    stack_ = (stack_ - bytes.size() - 1) / kAlignment * kAlignment;
    const iovec here{bytes.data(), bytes.size() + 1};
    const iovec there{std::bit_cast<void*>(stack_), bytes.size() + 1};
    if (process_vm_writev(thread_, &here, 1, &there, 1, 0) < 0) throw std::runtime_error("its stack cannot be written");
    return stack_;
  }

  // The function returns to address 0, where the fault hands the thread back.
  std::uint64_t call(std::uint64_t function, std::uint64_t first, std::uint64_t second) {
    user_regs_struct registers = saved_;
    registers.rsp = push(std::string(2 * sizeof function, '\0')) + sizeof function;
    registers.rip = function;
    registers.rdi = first;
    registers.rsi = second;
    registers.rax = 0;
    registers.orig_rax = ~0ULL;
    ptrace(PTRACE_SETREGS, thread_, nullptr, &registers);
    for (int status = 0; !WIFSTOPPED(status) || WSTOPSIG(status) != SIGSEGV;) {
      if (ptrace(PTRACE_CONT, thread_, nullptr, nullptr) != 0 || waitpid(thread_, &status, __WALL) < 0 ||
          !WIFSTOPPED(status))
        throw std::runtime_error("it has ended");
    }
    ptrace(PTRACE_GETREGS, thread_, nullptr, &registers);
    if (registers.rip != 0) throw std::runtime_error("its dynamic linker failed");
    return registers.rax;
  }

 private:
  static constexpr std::size_t kLargestVectorState = 16384;

  pid_t thread_;
  PausedThread paused_;
  user_regs_struct saved_{};
  std::vector<char> vectors_ = std::vector<char>(kLargestVectorState);
  iovec vector_state_{vectors_.data(), vectors_.size()};
  std::uint64_t mask_ = 0;
  std::uint64_t stack_ = 0;
  bool is_usable_ = false;
};

}  // namespace

void call_in_process(const Process& process, const std::string& library, const std::string& function,
                     const std::string& argument) {
  NativeStacks symbols(process.pid);
  const std::optional<std::uint64_t> open_library = symbols.find_in_libc("dlopen");
  const std::optional<std::uint64_t> look_up = symbols.find_in_libc("dlsym");
  if (!open_library || !look_up) throw std::runtime_error("its C library has no dlopen");
  for (const auto& task : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", process.pid))) {
    const pid_t id = std::stoi(task.path().filename());
    if (!sleeps_safely(system_call_of(process, static_cast<ThreadId>(id)).number)) continue;
    BorrowedThread thread(id);
    if (!thread) continue;
    const std::uint64_t handle = thread.call(*open_library, thread.push(library), RTLD_NOW | RTLD_LOCAL);
    const std::uint64_t address = handle != 0 ? thread.call(*look_up, handle, thread.push(function)) : 0;
    if (address == 0) throw std::runtime_error("it cannot load " + library);
    thread.call(address, thread.push(argument), 0);
    return;
  }
  throw std::runtime_error("none of its threads could be borrowed");
}

}  // namespace oddrank

#else

namespace oddrank {

void call_in_process(const Process& /*process*/, const std::string& /*library*/, const std::string& /*function*/,
                     const std::string& /*argument*/) {
  throw std::runtime_error("that works only on x86-64");
}

}  // namespace oddrank

#endif
