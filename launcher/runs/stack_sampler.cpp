#include "launcher/runs/stack_sampler.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <chrono>
#include <thread>

#include "launcher/runs/dwfl_session.h"
#include "launcher/runs/paused_thread.h"
#include "launcher/runs/rank_process.h"
#include "tracer/base/file_descriptor.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kAnswerTimeout = 500 * kMillisecond;
constexpr Nanoseconds kTracingBudget = kSecond;
constexpr std::size_t kMaxFrames = 64;

std::uint32_t read_word(const RankLog& log, std::size_t offset) {
  const FileDescriptor file(open(log.reader.path().c_str(), O_RDONLY | O_CLOEXEC));
  std::uint32_t word = 0;
  return pread(file.get(), &word, sizeof word, static_cast<off_t>(offset)) == sizeof word ? word : 0;
}

// The mapping only names the futex. It is never touched, so a truncated log cannot raise SIGBUS here.
void request_stacks(const RankLog& log) {
  constexpr std::size_t kOffset = offsetof(format::FileHeader, stack_requests);
  const FileDescriptor file(open(log.reader.path().c_str(), O_RDWR | O_CLOEXEC));
  const std::uint32_t request = read_word(log, kOffset) + 1;
  if (pwrite(file.get(), &request, sizeof request, kOffset) != sizeof request) return;
  void* header = mmap(nullptr, sizeof(format::FileHeader), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (header == MAP_FAILED) return;
  syscall(SYS_futex, static_cast<char*>(header) + kOffset, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  munmap(header, sizeof(format::FileHeader));
}

bool has_answered(const RankLog* log) {
  return read_word(*log, offsetof(format::FileHeader, stack_answers)) ==
         read_word(*log, offsetof(format::FileHeader, stack_requests));
}

int add_frame(Dwfl_Frame* frame, void* data) {
  auto& stack = *static_cast<RawStack*>(data);
  Dwarf_Addr address = 0;
  bool is_exact = false;
  if (!dwfl_frame_pc(frame, &address, &is_exact)) return DWARF_CB_ABORT;
  if (!is_exact) --address;
  Dwfl_Module* module = dwfl_addrmodule(dwfl_thread_dwfl(dwfl_frame_thread(frame)), address);
  Dwarf_Addr bias = 0;
  if (module != nullptr && dwfl_module_getelf(module, &bias) != nullptr) {
    const char* name = dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    stack.push_back({FrameKind::kNative, name, build_id_of(module), address - bias});
  } else {
    stack.push_back({FrameKind::kNative, "", "", address});
  }
  return stack.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

void trace(RankLog& log) {
  static constexpr Dwfl_Callbacks kCallbacks{.find_elf = dwfl_linux_proc_find_elf,
                                             .find_debuginfo = dwfl_standard_find_debuginfo};
  const auto pid = static_cast<pid_t>(log.reader.header().pid);
  const DwflSession session = begin_dwfl(kCallbacks);
  if (dwfl_linux_proc_report(session.get(), pid) != 0 || dwfl_report_end(session.get(), nullptr, nullptr) != 0 ||
      dwfl_linux_proc_attach(session.get(), pid, true) != 0) {
    return;
  }
  StackSample sample{read_clock(), {}};
  const auto add_thread = [](Dwfl_Thread* thread, void* data) -> int {
    RawStack stack;
    if (const PausedThread paused(dwfl_thread_tid(thread)); paused) dwfl_thread_getframes(thread, add_frame, &stack);
    if (!stack.empty())
      static_cast<StackSample*>(data)->threads[static_cast<ThreadId>(dwfl_thread_tid(thread))] = std::move(stack);
    return DWARF_CB_OK;
  };
  // The end of the tracing thread lets go of all that it still traces.
  std::thread([&] { dwfl_getthreads(session.get(), add_thread, &sample); }).join();
  if (!sample.threads.empty()) log.observation.native_sample = std::move(sample);
}

}  // namespace

void sample_stacks(const std::vector<SampledRank>& ranks) {
  std::vector<const RankLog*> asked;
  const Nanoseconds start = read_clock();
  for (const auto [log, samples_itself] : ranks) {
    observe_process(*log, read_clock());
    if (log->observation.is_gone || !is_local(*log)) continue;
    if (samples_itself) {
      request_stacks(*log);
      if (!log->observation.is_suspended) asked.push_back(log);
    } else if (read_clock() < start + kTracingBudget) {
      trace(*log);
    }
  }
  for (const Nanoseconds deadline = read_clock() + kAnswerTimeout; !asked.empty() && read_clock() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::erase_if(asked, has_answered);
  }
}

}  // namespace oddrank
