// Runs the packaged examples, each of which would hang, and shows their reports.
#include <fmt/format.h>

#include <cerrno>
#include <cstring>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/commands/command.h"
#include "launcher/supervisor/installation.h"

namespace oddrank::cli {
namespace {

struct DemoOptions {
  std::optional<std::string> job;
  std::optional<std::string> out;
  std::string python;
};

// Three ranks on loopback, on any machine: also one with fewer cores, or a container that runs as root.
constexpr std::array<std::pair<const char*, const char*>, 9> kDemoVariables{
    {{"GLOO_SOCKET_IFNAME", "lo"},
     {"OMP_NUM_THREADS", "1"},
     {"UCX_TLS", "self,sm"},
     {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
     {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
     {"OMPI_MCA_btl", "^tcp,openib"},
     {"OMPI_MCA_oob_tcp_if_include", "lo"},
     {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
     {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"}}};

struct DemoJob {
  std::string name;
  std::string source;
  std::string requirement;  // a command that succeeds if the job can be run
  std::string lack;
  std::string preparation;
  std::string command;
};

std::vector<DemoJob> demo_jobs(std::string python) {
  if (python.find('/') != std::string::npos) python = std::filesystem::absolute(python);
  const std::string word = shell_word(python);
  return {
      {"torch", "skipped_all_reduce.py",
       word + " -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec(\"torch\"))'",
       fmt::format("{} has no PyTorch (pip install torch, or name another with --python)", python), "",
       word + " -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 3 skipped_all_reduce.py"},
      {"mpi", "halo_exchange.c", "command -v mpicc && command -v mpirun",
       "mpicc and mpirun are not on PATH (Debian: apt-get install openmpi-bin libopenmpi-dev)",
       "mpicc -g halo_exchange.c -o halo_exchange", "mpirun -n 3 ./halo_exchange"}};
}

std::filesystem::path make_demo_folder(const std::string& parent) {
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  std::string name = std::filesystem::path(parent) / "demo-XXXXXX";
  if (error || mkdtemp(name.data()) == nullptr) {
    throw UsageError(fmt::format("cannot write to the folder {}: {}. Choose another with --out", parent,
                                 error ? error.message() : std::strerror(errno)));
  }
  return name;
}

// The example is copied out, because a file among installed packages does not count as the user's own code.
bool demonstrate(const DemoJob& job, const std::filesystem::path& folder) {
  std::filesystem::copy_file(installation_home() / "examples" / job.source, folder / job.source);
  if (!job.preparation.empty()) {
    write_to(stdout, fmt::format("\n$ {}", job.preparation));
    if (!run_in(folder, job.preparation)) return false;
  }
  write_to(stdout, fmt::format("\n$ oddrank run --out {} -- {}\n\n", job.name, job.command));
  const std::string output = job.name + ".output";
  const std::string oddrank = shell_word((installation_home() / "bin" / "oddrank").string());
  if (!run_in(folder, fmt::format("{{ {} run --no-config --out {} -- {} >{} 2>&1 </dev/null; test $? = {}; }}", oddrank,
                                  job.name, job.command, output, exit_status::kFault))) {
    write_to(stderr, read_file(folder / output));
    return false;
  }
  run_in(folder, fmt::format("{} analyze --no-config {}", oddrank, job.name));
  return true;
}

int demo(const DemoOptions& options) {
  std::vector<DemoJob> jobs;
  for (const DemoJob& job : demo_jobs(options.python)) {
    if (options.job.value_or(job.name) != job.name) continue;
    output_of("/", job.requirement + " 2>/dev/null")
        ? jobs.push_back(job)
        : say(fmt::format("the {} job is left out: {}", job.name, job.lack));
  }
  if (jobs.empty()) throw UsageError("there is no job to show");
  for (const auto& [name, value] : kDemoVariables) setenv(name, value, 0);
  const std::filesystem::path folder = make_demo_folder(options.out.value_or("oddrank-runs"));
  write_to(stdout, fmt::format("$ cd {}\n", shell_word(folder.string())));
  for (const DemoJob& job : jobs) {
    if (job.name == "torch") say("the first run with a new PyTorch compiles the recorder, which takes about a minute");
    if (demonstrate(job, folder)) continue;
    say(fmt::format("the {} job did not show its fault. `oddrank doctor` says what this machine lacks", job.name));
    return EXIT_FAILURE;
  }
  write_to(stdout, fmt::format("\nWithout oddrank, {} would have hung. The sources, logs and reports are in {}.\n"
                               "To see a healthy run, add --fixed to the end of the command.\n",
                               jobs.size() > 1 ? "both jobs" : "the job", printable(folder.string())));
  return exit_status::kSuccess;
}

}  // namespace

Command add_demo(const CommandLine& line) {
  const auto options = std::make_shared<DemoOptions>();
  CLI::App* command = add_command(line.app, "demo", "Run two small jobs that hang, and show their reports",
                                  {"oddrank demo", "oddrank demo mpi"});
  command->add_option("job", options->job, "Only this one")->check(CLI::IsMember({"torch", "mpi"}));
  command->add_option("--out", options->out, "Where to make a folder for them (default: oddrank-runs)")
      ->type_name("DIR");
  add_python(command, options->python);
  return {command, [options] { return demo(*options); }};
}

}  // namespace oddrank::cli
