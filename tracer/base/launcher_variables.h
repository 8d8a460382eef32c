// What launchers tell a process about its place in the job.
#pragma once

#include <fcntl.h>
#include <unistd.h>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include "tracer/base/file_descriptor.h"
#include "tracer/base/process_info.h"

namespace oddrank {

inline const char* first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const char* value = std::getenv(variable)) return value;
  }
  return nullptr;
}

inline const char* mpi_rank_variable() { return first_set({"OMPI_COMM_WORLD_RANK", "PMI_RANK"}); }
inline const char* mpi_size_variable() { return first_set({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}); }

// MPICH's launcher gives a job no name. But its proxies, one of which is an ancestor, all call the same port.
inline std::string hydra_control_port() {
  constexpr std::string_view kOption = "--control-port";
  for (pid_t pid = getppid(); pid > 1; pid = read_process_info(pid).value_or(ProcessInfo{}).parent) {
    std::array<char, 1024> words{};
    const FileDescriptor file(open(("/proc/" + std::to_string(pid) + "/cmdline").c_str(), O_RDONLY | O_CLOEXEC));
    const ssize_t length = read(file.get(), words.data(), words.size() - 2);
    const std::size_t found =
        std::string_view(words.data(), length > 0 ? static_cast<std::size_t>(length) : 0).find(kOption);
    if (found != std::string_view::npos) return &words.at(found + kOption.size() + 1);
  }
  return "";
}

inline std::string mpi_job_name() {
  const char* launch = first_set({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME"});
  return "mpi " + (launch != nullptr ? launch : hydra_control_port());
}

// A text that changes when a launcher starts a task. It must match _launch_step in python/oddrank/_nodes.py.
inline std::string launcher_step() {
  std::string step;
  for (const char* variable : {"SLURM_STEP_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    const char* value = std::getenv(variable);
    step.append(value != nullptr ? value : "").append(",");
  }
  step.pop_back();
  return step;
}

inline bool has_tasks_on_other_nodes() {
  const auto number = [](const char* text) { return text != nullptr ? std::atoi(text) : 0; };
  const int here = number(first_set({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}));
  return (here != 0 && here < number(mpi_size_variable())) || number(std::getenv("SLURM_STEP_NUM_NODES")) > 1;
}

// The name of a PyTorch job. It must match the name that python/oddrank/_rank.py gives the job.
inline std::string torchrun_job_name() {
  const auto value = [](const char* variable, const char* fallback) -> std::string {
    const char* text = std::getenv(variable);
    return text != nullptr ? text : fallback;
  };
  if (std::getenv("TORCHELASTIC_RUN_ID") == nullptr) return "c10d port " + value("MASTER_PORT", "None");
  return "torchrun " + value("TORCHELASTIC_RUN_ID", "") + ", port " + value("MASTER_PORT", "None") + ", restart " +
         value("ODDRANK_ROUND", value("TORCHELASTIC_RESTART_COUNT", "0").c_str());
}

}  // namespace oddrank
