#include "comm/mpi/abi.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "tracer/hooking/symbols.h"

namespace oddrank::mpi {
namespace {

// Both families number the predefined reductions from 1, in this order but for the last two.
constexpr std::array kPredefinedReductions{Reduction::kMax,       Reduction::kMin,         Reduction::kSum,
                                           Reduction::kProduct,   Reduction::kLogicalAnd,  Reduction::kBitAnd,
                                           Reduction::kLogicalOr, Reduction::kBitOr,       Reduction::kLogicalXor,
                                           Reduction::kBitXor,    Reduction::kMaxLocation, Reduction::kMinLocation};

constexpr Abi kOpenMpi{.family = Abi::Family::kOpenMpi,
                       .handle_bytes = sizeof(void*),
                       .status_bytes = 24,
                       .source_index = 0,
                       .any_source = -1,
                       .proc_null = -2,
                       .root = -4,
                       .truncation_error = 15,
                       .cartesian = 1,
                       .in_place = 1,
                       .status_ignore = 0};

constexpr Abi kMpich{.family = Abi::Family::kMpich,
                     .handle_bytes = sizeof(int),
                     .status_bytes = 20,
                     .source_index = 2,
                     .any_source = -2,
                     .proc_null = -1,
                     .root = -3,
                     .truncation_error = 14,
                     .cartesian = 2,
                     .in_place = ~Word{0},
                     .status_ignore = 1,
                     .world = 0x44000000,
                     .self = 0x44000001,
                     .null_communicator = 0x04000000,
                     .null_type = 0x0C000000,
                     .null_request = 0x2C000000,
                     .operations = {0x58000001, 0x58000002, 0x58000003, 0x58000004, 0x58000005, 0x58000006, 0x58000007,
                                    0x58000008, 0x58000009, 0x5800000A, 0x5800000C, 0x5800000B}};

}  // namespace

void* find_next_definition(const char* name) {
  return oddrank::find_next_definition(name, count_loaded("libmpich.") != 0 ? "libmpich." : "libmpi.");
}

std::optional<Abi> Abi::detect() {
  if (find_next_definition("PMPI_Get_library_version") == nullptr) return std::nullopt;
  // A library with the standard ABI is ruled out first, since it still gives its maker's name below.
  if (find_next_definition("PMPI_Abi_get_version") != nullptr) {
    int major = -1;
    int minor = -1;
    library<"PMPI_Abi_get_version">(&major, &minor);
    if (major > 0) return std::nullopt;
  }
  if (find_next_definition("ompi_mpi_comm_world") != nullptr) return kOpenMpi;
  constexpr std::size_t kLongestVersion = 8192;
  std::string version(kLongestVersion + 1, '\0');
  int length = 0;
  library<"PMPI_Get_library_version">(version.data(), &length);
  if (version.find("MPICH") != std::string::npos) return kMpich;
  return std::nullopt;
}

// Open MPI's handles are addresses, but their Fortran numbers are fixed.
void Abi::find_handles() {
  if (family != Family::kOpenMpi) return;
  world = library<"PMPI_Comm_f2c", Word>(0);
  self = library<"PMPI_Comm_f2c", Word>(1);
  null_communicator = library<"PMPI_Comm_f2c", Word>(2);
  null_type = library<"PMPI_Type_f2c", Word>(0);
  null_request = library<"PMPI_Request_f2c", Word>(0);
  empty_request = library<"PMPI_Request_f2c", Word>(1);
  for (std::size_t index = 0; index < operations.size(); ++index) {
    operations[index] = library<"PMPI_Op_f2c", Word>(static_cast<int>(index) + 1);
  }
}

Reduction Abi::reduction(Word operation) const {
  const auto* found = std::ranges::find(operations, handle(operation));
  if (found == operations.end()) return Reduction::kUserDefined;
  return kPredefinedReductions[static_cast<std::size_t>(found - operations.begin())];
}

}  // namespace oddrank::mpi
