#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/standins/nccl_state.h"

namespace standin {
namespace {

constexpr std::uint64_t kBufferedBytes = 4096;
constexpr std::uint64_t kBufferedMessages = 8;
constexpr std::array<std::uint64_t, 12> kTypeBytes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

using Tasks = std::vector<Task>;
using Job = std::pair<ncclComm_t, std::function<ncclResult_t()>>;

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  Tasks tasks;
  std::vector<Job> jobs;
};
thread_local Group group;

// Calls that differ in kind or in size never finish. Those that differ otherwise do, silently.
void run_collective(const Task& task) {
  ncclComm_t communicator = task.communicator;
  auto& boards = communicator->shared->on_device;
  const std::uint64_t number = boards[communicator->rank].posted;
  const Post own{std::hash<std::string_view>()(task.function) + static_cast<std::uint64_t>(task.peer), task.bytes};
  boards[communicator->rank].add(own);
  for (int rank = 0; rank < communicator->size; ++rank) {
    const Board& board = boards[rank];
    wait_until(communicator, [&] {
      return board.posted > number && board.at(number).what == own.what && board.at(number).value == own.value;
    });
  }
}

void run_message(const Task& task) {
  ncclComm_t communicator = task.communicator;
  const auto [from, to] =
      task.is("Send") ? std::pair(communicator->rank, task.peer) : std::pair(task.peer, communicator->rank);
  Board& sent = communicator->shared->sent[from][to];
  std::atomic<std::uint64_t>& received = communicator->shared->received[from][to];
  if (task.is("Send")) {
    sent.add({0, task.bytes});
    wait_until(communicator,
               [&] { return received + (task.bytes <= kBufferedBytes ? kBufferedMessages : 0) >= sent.posted; });
  } else if (wait_until(communicator,
                        [&] { return sent.posted > received && sent.at(received).value == task.bytes; })) {
    ++received;
  }
}

// Each peer and direction goes on by itself.
void run_kernel(const Tasks& tasks) {
  static std::array<std::mutex, kMaxRanks> devices;
  std::unique_lock whole_device(devices.at(tasks.front().communicator->device), std::defer_lock);
  if (setting("STANDIN_ONE_KERNEL", 0) != 0) whole_device.lock();
  std::map<std::pair<bool, int>, Tasks> lanes;
  for (const Task& task : tasks) lanes[{task.is("Send"), task.is_message() ? task.peer : -1}].push_back(task);
  std::vector<std::jthread> threads;
  threads.reserve(lanes.size());
  for (const auto& entry : lanes) {
    threads.emplace_back([&] {
      for (const Task& task : entry.second) {
        const auto report_end = profile_kernel(task);
        task.is_message() ? run_message(task) : run_collective(task);
        report_end();
      }
    });
  }
}

bool is_capturing(cudaStream_t stream) {
  CUstreamCaptureStatus status{};
  cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void launch(Tasks tasks) {
  static Kernel kernel{"_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorage",
                       [](void** arguments) { return *static_cast<Work*>(arguments[0]); }};
  ncclComm_t communicator = tasks.front().communicator;
  cudaStream_t stream = tasks.front().stream;
  const int caller_device = std::exchange(current_device(), communicator->device);
  const bool is_captured = is_capturing(stream);
  for (Task& task : tasks) profile_task(task);
  communicator->running += is_captured ? 0 : 1;
  Work work = [=] {
    run_kernel(tasks);
    communicator->running -= is_captured ? 0 : 1;
  };
  // A communicator's launches run in order, whatever their streams.
  if (communicator->last_launch == nullptr) cuEventCreate(&communicator->last_launch, 0);
  if (!is_captured) cuStreamWaitEvent(stream, communicator->last_launch, 0);
  const CUlaunchConfig config{2, 1, 1, 256, 1, 1, 0, stream};
  void* arguments = &work;
  cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(&kernel), &arguments, nullptr);
  if (!is_captured) cuEventRecord(communicator->last_launch, stream);
  current_device() = caller_device;
}

ncclResult_t run_jobs(const std::vector<Job>& jobs) {
  std::vector<std::future<ncclResult_t>> running;
  running.reserve(jobs.size());
  for (const Job& job : jobs)
    running.push_back(std::async(jobs.size() > 1 ? std::launch::async : std::launch::deferred, job.second));
  ncclResult_t result = ncclSuccess;
  for (auto& outcome : running) result = std::max(result, outcome.get());
  return result;
}

ncclResult_t run_group(const Group& closed) {
  const ncclResult_t result = run_jobs(closed.jobs);
  for (Tasks rest = closed.tasks; !rest.empty() && result == ncclSuccess;) {
    const auto others = std::stable_partition(
        rest.begin(), rest.end(),
        [first = rest.front().communicator](const Task& task) { return task.communicator == first; });
    launch({rest.begin(), others});
    rest.erase(rest.begin(), others);
  }
  return result;
}

ncclResult_t submit(const char* function, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                    cudaStream_t stream) {
  ncclGroupStart();
  Task task{function, count * kTypeBytes.at(type % kTypeBytes.size()), peer, communicator, stream};
  const bool is_valid = communicator != nullptr && communicator->state == ncclSuccess && type < ncclNumTypes &&
                        peer >= 0 && peer < communicator->size;
  if (!is_valid) group.error = ncclInvalidArgument;
  if (is_valid && (task.is_message() || (count != 0 && communicator->size > 1))) {
    profile_call(task, is_capturing(stream));
    group.tasks.push_back(task);
  }
  const ncclResult_t result = ncclGroupEnd();
  return is_valid ? result : ncclInvalidArgument;
}

}  // namespace

ncclResult_t run_job(ncclComm_t owner, std::function<ncclResult_t()> job) {
  ncclGroupStart();
  group.jobs.emplace_back(owner, std::move(job));
  return ncclGroupEnd();
}

}  // namespace standin

using namespace standin;

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  const Group closed = std::exchange(group, {});
  if (closed.error != ncclSuccess) return closed.error;
  std::vector<ncclComm_t> owners;
  for (const Job& job : closed.jobs) owners.push_back(job.first);
  for (const Task& task : closed.tasks) {
    if (!std::exchange(task.communicator->is_connected, true)) owners.push_back(task.communicator);
  }
  if (std::ranges::all_of(owners, &ncclComm::is_blocking)) return run_group(closed);
  for (ncclComm_t owner : owners) owner->state = ncclInProgress;
  std::thread([closed, owners] {
    const ncclResult_t result = run_group(closed);
    for (ncclComm_t owner : owners) owner->state = result;
  }).detach();
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* /*sendbuff*/, void* /*recvbuff*/, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t /*op*/, ncclComm_t comm, cudaStream_t stream) {
  return submit("AllReduce", count, datatype, 0, comm, stream);
}

ncclResult_t ncclReduce(const void* /*sendbuff*/, void* /*recvbuff*/, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t /*op*/, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit("Reduce", count, datatype, root, comm, stream);
}

ncclResult_t ncclBroadcast(const void* /*sendbuff*/, void* /*recvbuff*/, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return submit("Broadcast", count, datatype, root, comm, stream);
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* /*sendbuff*/, void* /*recvbuff*/, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t /*op*/, ncclComm_t comm, cudaStream_t stream) {
  return submit("ReduceScatter", recvcount, datatype, 0, comm, stream);
}

ncclResult_t ncclAllGather(const void* /*sendbuff*/, void* /*recvbuff*/, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit("AllGather", sendcount, datatype, 0, comm, stream);
}

ncclResult_t ncclSend(const void* /*sendbuff*/, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit("Send", count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void* /*recvbuff*/, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit("Recv", count, datatype, peer, comm, stream);
}

extern "C" {

// NCCL makes messages of these, so the plugin hears of several tasks for one call.
ncclResult_t ncclAlltoAll(const void* /*sendbuff*/, void* /*recvbuff*/, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, cudaStream_t stream) {
  ncclGroupStart();
  for (int peer = 0; peer < comm->size; ++peer) {
    submit("Send", count, datatype, peer, comm, stream);
    submit("Recv", count, datatype, peer, comm, stream);
  }
  return ncclGroupEnd();
}

ncclResult_t ncclGather(const void* /*sendbuff*/, void* /*recvbuff*/, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return submit("Gather", count, datatype, root, comm, stream);
}

ncclResult_t ncclScatter(const void* /*sendbuff*/, void* /*recvbuff*/, size_t count, ncclDataType_t datatype, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return submit("Scatter", count, datatype, root, comm, stream);
}

ncclResult_t ncclGroupSimulateEnd(struct ncclSimInfo_v22200* /*simInfo*/) {
  if (--group.depth == 0) group = {};
  return ncclSuccess;
}
}
