// What launchers tell a process about its place in the job.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace oddrank {

inline const char* first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const char* value = std::getenv(variable)) return value;
  }
  return nullptr;
}

inline const char* mpi_rank_variable() { return first_set({"OMPI_COMM_WORLD_RANK", "PMI_RANK"}); }
inline const char* mpi_size_variable() { return first_set({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}); }

inline std::string mpi_job_name() {
  const char* launch = first_set({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME"});
  return std::string("mpi ") + (launch != nullptr ? launch : "");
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
