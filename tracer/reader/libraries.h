// What differs between MPI, c10d and NCCL. Code that judges or words a call asks this table, not which library it is.
#pragma once

#include <array>
#include <string_view>

#include "tracer/log/vocabulary.h"

namespace oddrank {

struct Library {
  // The words that reports use for the library.
  std::string_view type_noun;
  std::string_view call_that_leaves_group;
  std::string_view having_left_group;
  std::string_view cure_for_crossed_messages;
  std::string_view hint_on_message_size;
  bool writes_count_before_type = false;  // "4 x MPI_INT", not "i32[4]"

  // The library belongs to a framework: its calls have shapes, modules and Python lines, and another library may
  // carry them out.
  bool is_framework = false;
  // Its calls launch kernels. The host is done with a call at its launch, and the call may serve a framework's.
  bool launches_kernels = false;
  // Members know only their own places in a group, so world ranks are pieced together from all logs.
  bool hides_world_ranks = false;
  // Calls that do not reduce move plain bytes, whatever their type.
  bool moves_plain_bytes = false;
  // Collectives between a group's start and end are planned together, so all ranks must group them alike.
  bool plans_calls_together = false;
  // A receive may have room for more than is sent.
  bool accepts_short_messages = false;
  // A send or a collective may finish from a buffer, before its peers have come.
  bool may_buffer = false;
  // A group's creation is its call 0, so its first collective is call 1.
  bool numbers_creation = false;
  // A process must call its finalize function before it exits.
  bool must_be_finalized = false;
};

inline constexpr std::string_view kSendTheShapeFirst =
    "a receive takes its size from the buffer, not from the message. Send the shape first.";

// In the order of Api.
inline constexpr std::array kLibraries{
    Library{.type_noun = "datatype",
            .call_that_leaves_group = "MPI_Comm_free",
            .having_left_group = "freed the communicator",
            .cure_for_crossed_messages = "Use MPI_Sendrecv, or post MPI_Irecv first.",
            .hint_on_message_size = "a receive must have room for the whole message. Use MPI_Probe to learn its size.",
            .writes_count_before_type = true,
            .accepts_short_messages = true,
            .may_buffer = true,
            .must_be_finalized = true},
    Library{.type_noun = "dtype",
            .call_that_leaves_group = "destroy_process_group",
            .having_left_group = "destroyed the group",
            .cure_for_crossed_messages = "Use isend and irecv, or batch_isend_irecv.",
            .hint_on_message_size = kSendTheShapeFirst,
            .is_framework = true,
            .numbers_creation = true},
    Library{.type_noun = "dtype",
            .call_that_leaves_group = "ends the communicator",
            .having_left_group = "ended the communicator",
            .cure_for_crossed_messages = "Put both between ncclGroupStart and ncclGroupEnd.",
            .hint_on_message_size = kSendTheShapeFirst,
            .launches_kernels = true,
            .hides_world_ranks = true,
            .moves_plain_bytes = true,
            .plans_calls_together = true,
            .numbers_creation = true},
};

constexpr const Library& library_of(Api api) { return kLibraries[static_cast<std::size_t>(api)]; }

}  // namespace oddrank
