// Says what can be recorded on this machine, and how to get the rest.
#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/commands/command.h"
#include "launcher/supervisor/installation.h"
#include "report/json_text.h"
#include "tracer/base/cupti_search.h"

namespace oddrank::cli {
namespace {

void tell(std::string_view what, bool is_available, std::string_view detail) {
  write_to(stdout, fmt::format("{:<4} {:<22} {}\n", is_available ? "yes" : "no", what, printable(detail)));
}

// Libraries stay open: the process is about to end.
template <class Function>
Function* find_function(const std::vector<std::string>& libraries, const char* name) {
  for (const std::string& library : libraries) {
    if (void* opened = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL))
      return reinterpret_cast<Function*>(dlsym(opened, name));
  }
  return nullptr;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// A PyTorch job loads the copies in its wheels, wherever the system's are.
std::vector<std::string> with_wheels(const Json& python, std::string_view stem, std::vector<std::string> names) {
  for (const Json& path : python.value("libraries", Json::array())) {
    if (path.get<std::string>().find(stem) != std::string::npos) names.insert(names.begin(), path);
  }
  return names;
}

void examine_mpi() {
  const std::string text = output_of("/", "mpirun --version 2>/dev/null").value_or("");
  const std::string first_line = text.substr(0, text.find('\n'));
  const bool is_mpich = text.find("HYDRA") != std::string::npos;
  if (is_mpich || text.find("Open MPI") != std::string::npos || text.find("OpenRTE") != std::string::npos) {
    return tell("MPI calls", true, is_mpich ? "MPICH" : first_line);
  }
  tell("MPI calls", false,
       text.empty() ? "there is no mpirun on PATH" : first_line + ": only Open MPI and MPICH are known");
}

Json examine_python(const std::string& interpreter) {
  const std::string command = fmt::format("{} {} --describe 2>/dev/null", shell_word(interpreter),
                                          shell_word((installation_home() / "_build.py").string()));
  Json python = Json::parse(output_of(".", command).value_or(""), nullptr, false);
  if (!python.is_object()) {
    tell("Python and PyTorch", false, fmt::format("{} cannot be run. Name the job's with --python", interpreter));
    return Json::object();
  }
  for (const Json& part : python.at("parts"))
    tell(part.at("what").get<std::string>(), part.at("is_available"), part.at("detail").get<std::string>());
  return python;
}

bool examine_driver() {
  const std::vector<std::string> driver{"libcuda.so.1"};
  auto* initialise = find_function<int(unsigned)>(driver, "cuInit");
  auto* count_devices = find_function<int(int*)>(driver, "cuDeviceGetCount");
  auto* get_name = find_function<int(char*, int, int)>(driver, "cuDeviceGetName");
  if (initialise == nullptr || count_devices == nullptr || get_name == nullptr) {
    tell("GPU", false, "NVIDIA's driver, libcuda.so.1, was not found. Jobs on CPUs do not need it");
    return false;
  }
  int count = 0;
  std::array<char, 256> name{};
  const int error = initialise(0);
  if (error == 0 && count_devices(&count) == 0 && count > 0) get_name(name.data(), name.size() - 1, 0);
  tell("GPU", count > 0,
       count > 0 ? fmt::format("{} x {}", count, name.data())
                 : fmt::format("the driver finds no device (error {}). See nvidia-smi", error));
  return count > 0;
}

void examine_nccl(const Json& python, bool has_gpu) {
  constexpr int kOldest = 21800;
  auto* get_version = find_function<int(int*)>(with_wheels(python, "/libnccl.", {"libnccl.so.2"}), "ncclGetVersion");
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0) {
    return tell("NCCL calls", false, "libnccl.so.2 was not found. A job that brings its own is still recorded");
  }
  const std::string name = fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  tell("NCCL calls", has_gpu && version >= kOldest,
       name + (version < kOldest ? " is too old: 2.18 or later is needed"
               : has_gpu         ? ""
                                 : " is here, and needs a GPU"));
}

std::string find_obstacle_to_cupti(const Json& python, bool has_gpu) {
  if (kCuptiVersion == 0)
    return "oddrank was built without CUPTI's headers. Install the CUDA Toolkit or PyTorch for CUDA, and build it "
           "again";
  auto* get_version = find_function<int(unsigned*)>(
      with_wheels(python, "/libcupti.", cupti::library_candidates(cupti::kNewestCuda)), "cuptiGetVersion");
  // CUPTI 13.2 overflows its stack if it is called where there is no driver.
  if (get_version != nullptr && !has_gpu) return "CUPTI is here, and needs a GPU";
  unsigned version = 0;
  if (get_version == nullptr || get_version(&version) != 0) return cupti::kNotFound;
  if (std::string objection = cupti::objection_to(version); !objection.empty()) return objection;
  if (!variable(settings::kCudaInjection).empty()) return "CUDA_INJECTION64_PATH names another tool. Unset it";
  return "";
}

void examine_ptrace() {
  constexpr int kAdminOnly = 2;
  const bool is_allowed = std::atoi(read_file("/proc/sys/kernel/yama/ptrace_scope").c_str()) < kAdminOnly;
  tell("stacks of native ranks", is_allowed,
       is_allowed ? "through ptrace" : "ptrace is forbidden. Set kernel.yama.ptrace_scope to 1");
}

int doctor(const std::string& python) {
  examine_mpi();
  examine_ptrace();
  const Json found = examine_python(python);
  const bool has_gpu = examine_driver();
  examine_nccl(found, has_gpu);
  const std::string obstacle = find_obstacle_to_cupti(found, has_gpu);
  tell("kernels, device memory", obstacle.empty(),
       obstacle.empty() ? "through CUPTI, at --level ops and above" : obstacle);
  return exit_status::kSuccess;
}

}  // namespace

Command add_doctor(const CommandLine& line) {
  const auto python = std::make_shared<std::string>();
  CLI::App* command =
      add_command(line.app, "doctor", "Say what can be recorded on this machine, and how to get the rest",
                  {"oddrank doctor --python .venv/bin/python"});
  add_python(command, *python);
  return {command, [python] { return doctor(*python); }};
}

}  // namespace oddrank::cli
