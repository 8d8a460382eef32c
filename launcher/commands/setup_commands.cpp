// The options of the commands that need no run.
#include <unistd.h>

#include <filesystem>

#include "launcher/commands/options.h"

namespace oddrank::cli {
namespace {

// A virtual environment's `bin/oddrank` is often called without activating it, and then means that one's PyTorch.
std::string default_python() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (std::getenv("VIRTUAL_ENV") != nullptr) return "python3";
  for (fs::path folder = fs::read_symlink("/proc/self/exe", ignored); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (!fs::exists(folder / "pyvenv.cfg", ignored)) continue;
    for (const fs::directory_entry& library : fs::directory_iterator(folder / "lib", ignored)) {
      if (fs::exists(library.path() / "site-packages" / "torch", ignored)) return folder / "bin" / "python3";
    }
  }
  return "python3";
}

void add_python(CLI::App* command, std::string& python) {
  python = default_python();
  command->add_option("--python", python, "The job's interpreter")->type_name("PATH")->capture_default_str();
}

Command add_demo(CLI::App& app) {
  const auto options = std::make_shared<DemoOptions>();
  CLI::App* command = add_command(app, "demo", "Run two small jobs that hang, and show their reports",
                                  {"oddrank demo", "oddrank demo mpi"});
  command->add_option("job", options->job, "Only this one")->check(CLI::IsMember({"torch", "mpi"}));
  command->add_option("--out", options->out, "Where to make a folder for them (default: oddrank-runs)")
      ->type_name("DIR");
  add_python(command, options->python);
  return {command, [options] { return demo(*options); }};
}

Command add_prepare(CLI::App& app) {
  const auto python = std::make_shared<std::string>();
  CLI::App* command =
      add_command(app, "prepare", "Build the recorder for a Python and its PyTorch now, instead of on first use",
                  {"oddrank prepare --python .venv/bin/python"});
  add_python(command, *python);
  return {command, [python] { return prepare(*python); }};
}

Command add_doctor(CLI::App& app) {
  const auto python = std::make_shared<std::string>();
  CLI::App* command = add_command(app, "doctor", "Say what can be recorded on this machine, and how to get the rest",
                                  {"oddrank doctor --python .venv/bin/python"});
  add_python(command, *python);
  return {command, [python] { return doctor(*python); }};
}

Command add_debug_build(CLI::App& app) {
  const auto held = std::make_shared<DebugBuildOptions>();
  DebugBuildOptions& options = *held;
  CLI::App* command = add_command(app, "debug-build", "Recompile some files of a CMake build with -g -O0, and relink",
                                  {"oddrank debug-build build src/halo.cpp", "oddrank debug-build build --restore"});
  command->add_option("folder", options.folder, "A finished Ninja or Make build")->required()->type_name("BUILD_DIR");
  CLI::Option* sources = command->add_option("files", options.sources, "The source files")->type_name("FILE");
  command->add_flag("--dry-run", options.is_dry_run, "Only print what would be done");
  command->add_flag("--restore", options.restores, "Put the optimised files back")->excludes(sources);
  return {command, [held] { return debug_build(*held); }};
}

}  // namespace

std::vector<Command> add_setup_commands(CLI::App& app) {
  return {add_demo(app), add_doctor(app), add_prepare(app), add_debug_build(app)};
}

}  // namespace oddrank::cli
