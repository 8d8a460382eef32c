#include "launcher/analysis/mpi_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <sstream>
#include <thread>
#include <vector>

#include "launcher/base/console.h"
#include "tracer/base/launcher_variables.h"

namespace oddrank {
namespace {

constexpr const char* kChosenLibrary = "ODDRANK_MPI_LIBRARY";
constexpr std::size_t kMostBytesAtOnce = 1U << 30;
constexpr int kTag = 0;
using Status = std::array<std::uint64_t, 8>;

// An installation outside the system's folders is found by its mpirun.
std::vector<std::string> candidate_libraries() {
  if (const char* chosen = std::getenv(kChosenLibrary)) return {chosen};
  const bool is_open_mpi = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  const std::vector<std::string> names = is_open_mpi ? std::vector<std::string>{"libmpi.so.40"}
                                                     : std::vector<std::string>{"libmpi.so.12", "libmpich.so.12"};
  std::vector<std::string> candidates;
  const char* path = std::getenv("PATH");
  std::istringstream entries(path != nullptr ? path : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    const std::filesystem::path folder(entry);
    std::error_code error;
    if (!folder.is_absolute() || !std::filesystem::exists(folder / "mpirun", error)) continue;
    for (const std::string& name : names) candidates.push_back(folder / "../lib" / name);
    break;
  }
  candidates.insert(candidates.end(), names.begin(), names.end());
  return candidates;
}

}  // namespace

std::unique_ptr<MpiLibrary> MpiLibrary::start() {
  const char* size = mpi_size_variable();
  const char* chosen = std::getenv(kChosenLibrary);
  if (size == nullptr || std::atoi(size) < 2 || (chosen != nullptr && std::string_view(chosen) == "none"))
    return nullptr;
  const std::string advice =
      fmt::format("Name the launcher's own libmpi.so in {}, or run analyze without mpirun", kChosenLibrary);
  for (const std::string& candidate : candidate_libraries()) {
    void* library = dlopen(candidate.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (library == nullptr || dlsym(library, "PMPI_Init") == nullptr) continue;
    auto mpi = std::make_unique<MpiLibrary>(library);
    if (mpi->size() == std::atoi(size)) return mpi;
    throw UsageError(fmt::format("{} does not belong to the launcher that started this. {}", candidate, advice));
  }
  throw UsageError("an MPI launcher started this, but its library was not found. " + advice);
}

template <class... Arguments>
int MpiLibrary::call(const char* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, function))(arguments...);
}

MpiLibrary::MpiLibrary(void* library) : library_(library) {
  constexpr Handle kMpichWorld = 0x44000000;
  constexpr Handle kMpichByte = 0x4c00010d;
  void* world = dlsym(library, "ompi_mpi_comm_world");
  world_ = world != nullptr ? reinterpret_cast<Handle>(world) : kMpichWorld;
  byte_ = world != nullptr ? reinterpret_cast<Handle>(dlsym(library, "ompi_mpi_byte")) : kMpichByte;
  call("PMPI_Init", static_cast<int*>(nullptr), static_cast<char***>(nullptr));
  call("PMPI_Comm_rank", world_, &rank_);
  call("PMPI_Comm_size", world_, &size_);
}

MpiLibrary::~MpiLibrary() { call("PMPI_Finalize"); }

void MpiLibrary::send(int to, std::string_view bytes) {
  const std::uint64_t length = bytes.size();
  call("PMPI_Send", &length, int{sizeof length}, byte_, to, kTag, world_);
  for (std::size_t done = 0; done < length; done += kMostBytesAtOnce) {
    call("PMPI_Send", bytes.data() + done, static_cast<int>(std::min(length - done, kMostBytesAtOnce)), byte_, to, kTag,
         world_);
  }
}

std::string MpiLibrary::receive(int from) {
  Status status{};
  // MPI_Recv would spin, on a core that another process may need.
  for (int has_come = 0; call("PMPI_Iprobe", from, kTag, world_, &has_come, &status) == 0 && has_come == 0;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  std::uint64_t length = 0;
  call("PMPI_Recv", &length, int{sizeof length}, byte_, from, kTag, world_, &status);
  std::string bytes(length, '\0');
  for (std::size_t done = 0; done < length; done += kMostBytesAtOnce) {
    call("PMPI_Recv", bytes.data() + done, static_cast<int>(std::min(length - done, kMostBytesAtOnce)), byte_, from,
         kTag, world_, &status);
  }
  return bytes;
}

}  // namespace oddrank
