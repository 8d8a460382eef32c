#include "launcher/cluster/reach.h"

#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "tracer/base/process_info.h"

namespace oddrank {
namespace {

bool is_this_host(std::string_view name) {
  const std::string own = own_host_name().data();
  const auto short_name = [](std::string_view full) { return full.substr(0, full.find('.')); };
  return name.empty() || name == "localhost" || name.starts_with("127.") || short_name(name) == short_name(own);
}

// Entries look like "node1:4" or "node1 slots=4".
bool names_other_host(std::istream& entries, char separator) {
  constexpr int kMostEntries = 1 << 16;
  int count = 0;
  for (std::string entry; count++ < kMostEntries && std::getline(entries, entry, separator);) {
    entry.erase(0, entry.find_first_not_of(" \t"));
    if (!is_this_host(entry.substr(0, entry.find_first_of(": \t\r#")))) return true;
  }
  return false;
}

bool file_names_other_host(const char* path) {
  std::error_code error;
  if (path == nullptr) return false;
  // A pipe is the launcher's to read.
  if (!std::filesystem::is_regular_file(path, error)) return std::filesystem::exists(path, error);
  std::ifstream file(path);
  return names_other_host(file, '\n');
}

bool is_allocation_of_several() {
  const auto is_above_one = [](const char* name) {
    return std::getenv(name) != nullptr && std::atoi(std::getenv(name)) > 1;
  };
  const auto lists_others = [](const char* name) { return file_names_other_host(std::getenv(name)); };
  return is_above_one("SLURM_JOB_NUM_NODES") ||
         std::ranges::any_of(std::array{"PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE", "HYDRA_HOST_FILE",
                                        "OMPI_MCA_orte_default_hostfile"},
                             lists_others);
}

}  // namespace

bool may_span_nodes(const std::vector<std::string>& command) {
  bool is_after_launcher = false;
  for (std::size_t index = 0; index < command.size(); ++index) {
    const std::string program = std::filesystem::path(command[index]).filename();
    if (program == "srun") return true;
    is_after_launcher |=
        program.starts_with("mpirun") || program.starts_with("mpiexec") || program == "orterun" || program == "prterun";
    if (!is_after_launcher || !command[index].starts_with('-')) continue;
    const std::size_t equals = command[index].find('=');
    std::string option = command[index].substr(0, equals);
    option.erase(0, option.find_first_not_of('-'));
    const std::string value = equals != std::string::npos  ? command[index].substr(equals + 1)
                              : index + 1 < command.size() ? command[index + 1]
                                                           : "";
    std::istringstream list(value);
    if ((option == "H" || option == "host" || option == "hosts") && names_other_host(list, ',')) return true;
    if ((option == "hostfile" || option == "machinefile" || (option == "f" && index <= 1)) &&
        file_names_other_host(value.c_str()))
      return true;
  }
  return is_after_launcher && is_allocation_of_several();
}

bool is_on_network_disk(const std::filesystem::path& folder) {
  // NFS, Lustre, GPFS, BeeGFS, Ceph, CIFS, SMB2, PanFS, WekaFS, FUSE.
  constexpr std::array<std::uint32_t, 10> kMagics{0x6969,     0x0BD00BD0, 0x47504653, 0x19830326, 0x00C36400,
                                                  0xFF534D42, 0xFE534D42, 0xAAD7AAEA, 0x18031977, 0x65735546};
  struct statfs disk {};
  return statfs(folder.c_str(), &disk) == 0 &&
         std::ranges::count(kMagics, static_cast<std::uint32_t>(disk.f_type)) != 0;
}

}  // namespace oddrank
