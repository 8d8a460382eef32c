// Describes the ABI of the MPI library that the process has loaded. The wrappers include no mpi.h and link no libmpi,
// so that one build serves every library and costs other programs nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "tracer/log/vocabulary.h"

namespace oddrank::mpi {

// Any MPI argument, as it lies in a register.
using Word = std::uintptr_t;

inline constexpr int kSuccess = 0;
inline constexpr int kUndefined = -32766;

template <class T>
Word word_of(T* pointer) {
  return reinterpret_cast<Word>(pointer);
}

// The definition that a call would have reached without oddrank, or null.
void* find_next_definition(const char* name);

// Calls the library itself, unrecorded. Usage: library<"PMPI_Comm_size">(comm, &size).
template <std::size_t N>
struct FunctionName {
  constexpr FunctionName(const char (&name)[N]) { std::copy_n(name, N, text); }  // NOLINT: a literal converts
  char text[N]{};                                                                // NOLINT: structural type
};

template <FunctionName kName, class Result = int, class... Arguments>
Result library(Arguments... arguments) {
  static const auto function = reinterpret_cast<Result (*)(Arguments...)>(find_next_definition(kName.text));
  return function(arguments...);
}

struct Abi {
  enum class Family : std::uint8_t { kOpenMpi, kMpich };

  // Identifies the loaded library, even before MPI_Init. Returns nothing for a library that oddrank does not know.
  static std::optional<Abi> detect();
  // Fills in the predefined handles. Works after MPI_Init.
  void find_handles();

  [[nodiscard]] Word handle(Word argument) const {
    return handle_bytes == sizeof(Word) ? argument : static_cast<std::uint32_t>(argument);
  }

  [[nodiscard]] Word handle_at(Word array, std::size_t index = 0) const {
    const char* place = reinterpret_cast<const char*>(array) + index * handle_bytes;
    return handle_bytes == sizeof(Word) ? *reinterpret_cast<const Word*>(place)
                                        : *reinterpret_cast<const std::uint32_t*>(place);
  }

  [[nodiscard]] Word status_at(Word array, std::size_t index) const { return array + index * status_bytes; }
  [[nodiscard]] int source_in(Word status) const { return reinterpret_cast<const int*>(status)[source_index]; }
  [[nodiscard]] int tag_in(Word status) const { return reinterpret_cast<const int*>(status)[source_index + 1]; }
  [[nodiscard]] Reduction reduction(Word operation) const;
  // Whether this is a handle that the library gives to every operation that completes at once.
  [[nodiscard]] bool is_shared(Word request) const {
    constexpr Word kBuiltIn = 1;
    return family == Family::kOpenMpi ? request == empty_request : request >> 30 == kBuiltIn;
  }
  // Both families number their complaints about arguments first. MPI_ERR_UNKNOWN and MPI_ERR_TRUNCATE follow.
  [[nodiscard]] bool is_refusal(int error_class) const { return error_class < truncation_error - 1; }

  Family family;
  std::size_t handle_bytes;
  std::size_t status_bytes;
  std::size_t source_index;
  int any_source;
  int proc_null;
  int root;
  int truncation_error;
  int cartesian;  // MPI_CART
  Word in_place;
  Word status_ignore;
  Word world = 0;
  Word self = 0;
  Word null_communicator = 0;
  Word null_type = 0;
  Word null_request = 0;
  Word empty_request = 0;
  // In the order of kPredefinedReductions.
  std::array<Word, 12> operations{};
};

}  // namespace oddrank::mpi
