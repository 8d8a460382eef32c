// How ranks, groups and calls are written for people.
#pragma once

#include <string>

#include "tracer/reader/call.h"

namespace oddrank {

// "0,2-3", or "0,8,...,56" for an even stride. Cut short if it would not fit a line.
std::string fold_ranks(Ranks ranks);
// "rank 1", "ranks 0,2-3"
std::string name_ranks(const Ranks& ranks);
// Puts a phrase such as "was killed" or "waits" into the plural if the ranks are several.
std::string agree_with(const Ranks& ranks, std::string_view phrase);

// "group tp", "MPI_COMM_WORLD"
std::string name_group(const Group& group);
// "rank 1"; "rank 0 (NCCL rank 1)" where a process has several places; "NCCL rank 1" if its log is unknown.
std::string name_member(const Group& group, int index);
// A group's name without the word "group", as commands take it.
std::string_view bare_group_name(std::string_view name);
// As the program spells it: "all_reduce", "MPI_Iallreduce".
std::string name_operation(const Call& call);
// "f32[2, 3]", "4 x MPI_INT"
std::string describe_data(const Call& call, const DataType& type, std::int64_t count);
std::string describe_operands(const Call& call);
// "all_gather f32[14] -> f32[56]"
std::string describe_call(const Call& call);
// A group's first collective is #1.
std::uint64_t call_number(const Call& call);

std::string name_signal(int signal);
std::string describe_duration(Nanoseconds duration);
// "12.5 us", "3.1 ms", "1.20 s"
std::string describe_short_duration(Nanoseconds duration);
// "512 B", "1.5 GiB"
std::string describe_bytes(std::uint64_t bytes);

}  // namespace oddrank
