#include "launcher/attach/rank_finder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "launcher/attach/python_reader.h"
#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank {
namespace {

struct Convention {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// The innermost launcher comes first: torchrun may itself be a task of mpirun or srun.
constexpr std::array<Convention, 4> kConventions{{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", ""},
}};

class Finder {
 public:
  explicit Finder(const Processes& all) : all_(all) {}

  [[nodiscard]] const Process* process(pid_t pid) const {
    const auto found = std::ranges::find(all_, pid, &Process::pid);
    return found != all_.end() && !found->info.has_ended() ? &*found : nullptr;
  }

  // The launchers, each with its ranks, among these processes.
  std::map<pid_t, FoundJob> jobs_among(const Processes& family) {
    std::map<pid_t, FoundJob> jobs;
    for (const Convention& convention : kConventions) {
      for (const Process& one : family) {
        if (begins_rank(one, convention)) add_rank(one, convention, jobs[one.info.parent]);
      }
      std::erase_if(jobs, [](const auto& entry) { return entry.second.ranks.empty(); });
      if (!jobs.empty()) break;
    }
    return jobs;
  }

  // The launcher of the rank that this process is, or is part of. Null if it is none.
  const Process* launcher_above(const Process& member) {
    for (const Convention& convention : kConventions) {
      for (const Process* one = &member; one != nullptr && number(*one, convention.rank);
           one = process(one->info.parent)) {
        if (begins_rank(*one, convention)) return process(one->info.parent);
      }
    }
    return nullptr;
  }

  // torch.multiprocessing tells its children their numbers by an argument.
  FoundJob spawned_by(const Process& parent) {
    FoundJob job{.launcher = parent};
    for (const Process& child : all_) {
      if (child.info.parent != parent.pid || child.info.has_ended() || !runs_python(child)) continue;
      require_access(child);
      for (const PythonThread& thread : read_python_threads(child, true)) {
        if (thread.spawn_index) job.ranks.emplace(*thread.spawn_index, child);
      }
    }
    job.world_size = job.ranks.empty() ? 0 : job.ranks.rbegin()->first + 1;
    return job;
  }

  std::string variable(const Process& one, const std::string& name) {
    const auto [entry, is_new] = environments_.try_emplace(one.pid);
    if (is_new) entry->second = '\0' + one.read("environ");
    const std::size_t found = entry->second.find('\0' + name + "=");
    return found != std::string::npos ? entry->second.c_str() + found + name.size() + 2 : "";
  }

 private:
  std::optional<int> number(const Process& one, const char* name) {
    std::istringstream text(variable(one, name));
    unsigned value = 0;
    return text >> value && value <= kMaxWorldSize ? std::optional(static_cast<int>(value)) : std::nullopt;
  }

  bool begins_rank(const Process& one, const Convention& convention) {
    const std::optional<int> rank = number(one, convention.rank);
    const Process* parent = process(one.info.parent);
    if (!rank || rank >= number(one, convention.size) || one.info.has_ended()) return false;
    return parent == nullptr || number(*parent, convention.rank) != rank ||
           number(*parent, convention.size) != number(one, convention.size) ||
           variable(*parent, "TORCHELASTIC_RUN_ID") != variable(one, "TORCHELASTIC_RUN_ID");
  }

  // A script, or a tool such as numactl, may stand between the launcher and the program.
  [[nodiscard]] std::optional<Process> program_within(const Process& task) const {
    for (const Process& one : with_descendants(all_, [&](const Process& other) { return other.pid == task.pid; })) {
      if (one.name() == "oddrank" && one.pid == task.pid) return std::nullopt;
      const std::string mappings = one.read("maps");
      const auto maps = [&](const char* library) { return mappings.find(library) != std::string::npos; };
      if (maps("/libmpi") || maps("/libnccl") || maps("/libtorch")) return one;
    }
    return task;
  }

  void add_rank(const Process& task, const Convention& convention, FoundJob& job) {
    const std::optional<Process> program = program_within(task);
    if (!program) return;
    const Rank rank = number(task, convention.rank).value_or(0);
    if (const auto [known, is_new] = job.ranks.emplace(rank, *program); !is_new) {
      throw UsageError(fmt::format("the processes {} and {} both claim to be rank {}. Name the launcher of one job",
                                   known->second.pid, program->pid, rank));
    }
    job.world_size = number(task, convention.size).value_or(0);
    if (const Process* launcher = process(task.info.parent)) job.launcher = *launcher;
    const int local_size = number(task, convention.local_size).value_or(0);
    const std::optional<int> local_rank = local_size == job.world_size ? rank : number(task, convention.local_rank);
    job.gone.clear();
    for (int index = 0; local_rank && index < local_size; ++index) {
      const Rank sibling = rank - *local_rank + index;
      if (sibling >= 0 && sibling < job.world_size && !job.ranks.contains(sibling)) job.gone.push_back(sibling);
    }
  }

  const Processes& all_;
  std::map<pid_t, std::string> environments_;
};

FoundJob only_job_of(std::map<pid_t, FoundJob> jobs) {
  if (jobs.size() == 1) return std::move(jobs.begin()->second);
  std::vector<std::string> launchers;
  for (const auto& [pid, job] : jobs) launchers.push_back(fmt::format("{} ({})", pid, job.launcher.name()));
  throw UsageError(fmt::format("there are several jobs. Name the launcher of one: {}", fmt::join(launchers, ", ")));
}

FoundJob find_job_of_host(const Processes& all, Finder& finder) {
  const char* allocation = std::getenv("SLURM_JOB_ID");
  Processes candidates = all;
  std::erase_if(candidates, [&](const Process& one) {
    return one.pid == getpid() || (allocation != nullptr && finder.variable(one, "SLURM_JOB_ID") != allocation);
  });
  std::map<pid_t, FoundJob> jobs = finder.jobs_among(candidates);
  if (jobs.empty())
    throw UsageError(
        "no job of torchrun, mpirun or srun was found on this host. Name the id of its launcher, or of a rank");
  return only_job_of(std::move(jobs));
}

}  // namespace

void require_access(const Process& process) {
  if (FileDescriptor(open(fmt::format("/proc/{}/mem", process.pid).c_str(), O_RDONLY | O_CLOEXEC)) ||
      !process.is_alive())
    return;
  const bool is_restricted = std::atoi(read_file("/proc/sys/kernel/yama/ptrace_scope").c_str()) != 0;
  throw UsageError(
      fmt::format("this user may not read process {}, which needs the right to ptrace it. {} In a container, add the "
                  "capability SYS_PTRACE, as with `docker run --cap-add SYS_PTRACE`",
                  process.pid,
                  is_restricted ? "Use sudo, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`."
                                : "Run as the job's user, or use sudo."));
}

FoundJob find_job(const Processes& all, std::optional<pid_t> named) {
  Finder finder(all);
  if (!named) return find_job_of_host(all, finder);
  const Process* root = finder.process(*named);
  if (root == nullptr) throw UsageError(fmt::format("there is no process {} on this host", *named));
  const auto jobs_below = [&](const Process& ancestor) {
    return finder.jobs_among(
        with_descendants(all, [&](const Process& one) { return one.info.parent == ancestor.pid; }));
  };
  if (std::map<pid_t, FoundJob> jobs = jobs_below(*root); !jobs.empty()) return only_job_of(std::move(jobs));
  require_access(*root);
  if (FoundJob job = finder.spawned_by(*root); !job.ranks.empty()) return job;
  if (const Process* launcher = finder.launcher_above(*root)) {
    if (std::map<pid_t, FoundJob> jobs = jobs_below(*launcher); jobs.contains(launcher->pid))
      return jobs.at(launcher->pid);
  }
  const auto is_spawned = [](const PythonThread& thread) { return thread.spawn_index.has_value(); };
  const Process* parent = finder.process(root->info.parent);
  if (parent != nullptr && runs_python(*root) && std::ranges::any_of(read_python_threads(*root, true), is_spawned))
    return finder.spawned_by(*parent);
  throw UsageError(
      fmt::format("process {} ({}) is no rank, and has none beneath it. Ranks are known by RANK, OMPI_COMM_WORLD_RANK, "
                  "PMI_RANK or SLURM_PROCID, or by torch.multiprocessing. "
                  "Those of srun are not its children: run `srun --overlap oddrank attach` within the allocation",
                  root->pid, root->name()));
}

}  // namespace oddrank
