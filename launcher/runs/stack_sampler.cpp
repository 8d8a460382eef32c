#include "launcher/runs/stack_sampler.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <chrono>
#include <thread>

#include <algorithm>
#include "launcher/inspection/blockages.h"
#include "launcher/inspection/native_stacks.h"
#include "launcher/runs/rank_process.h"
#include "tracer/base/file_descriptor.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kAnswerTimeout = 500 * kMillisecond;
constexpr Nanoseconds kTracingBudget = kSecond;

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

void trace(RankLog& log, ThreadId leading, bool samples_itself, const Processes& all) {
  const auto process = std::ranges::find(all, static_cast<pid_t>(log.reader.header().pid), &Process::pid);
  if (process == all.end()) return;
  StackSample sample;
  if (leading != 0) sample.blockages = find_blockages(*process, leading, all);
  // Native frames beneath Python's only add detail, which is not worth a pause that the program could notice.
  const SystemCall call = samples_itself ? system_call_of(*process, leading) : SystemCall{};
  if (!samples_itself || !call.notices_pause())
    sample.threads = NativeStacks(process->pid).take(samples_itself ? leading : 0);
  sample.time = read_clock();
  if (!sample.threads.empty() || (samples_itself && !sample.blockages.empty()))
    log.observation.native_sample = std::move(sample);
}

}  // namespace

void sample_stacks(const std::vector<SampledRank>& ranks) {
  std::vector<const RankLog*> asked;
  for (const auto [log, samples_itself, leading] : ranks) {
    observe_process(*log, read_clock());
    if (log->observation.is_gone || !is_local(*log) || !samples_itself) continue;
    request_stacks(*log);
    if (!log->observation.is_suspended) asked.push_back(log);
  }
  for (const Nanoseconds deadline = read_clock() + kAnswerTimeout; !asked.empty() && read_clock() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::erase_if(asked, has_answered);
  }
  Processes all;
  const Nanoseconds start = read_clock();
  for (const auto [log, samples_itself, leading] : ranks) {
    if (log->observation.is_gone || !is_local(*log) || (samples_itself && leading == 0) ||
        read_clock() > start + kTracingBudget)
      continue;
    if (all.empty()) all = list_processes();
    trace(*log, leading, samples_itself, all);
  }
}

}  // namespace oddrank
