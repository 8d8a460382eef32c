// Declares the handlers of MPI's functions. One handler serves all forms of an operation, and entry_points.def says
// which function gets which.
#pragma once

#include "comm/mpi/invocation.h"

namespace oddrank::mpi {

// life_cycle.cpp
int init(const Invocation& call);
int finalize(const Invocation& call);
int set_error_handler(const Invocation& call);
int abort_job(const Invocation& call);
int note_unmodelled(const Invocation& call);

// collectives.cpp
int barrier(const Invocation& call);
int broadcast(const Invocation& call);
int reduce(const Invocation& call);
int all_reduce(const Invocation& call);
int reduce_scatter(const Invocation& call);
int reduce_scatter_v(const Invocation& call);
int gather(const Invocation& call);
int gather_v(const Invocation& call);
int scatter(const Invocation& call);
int scatter_v(const Invocation& call);
int all_gather(const Invocation& call);
int all_gather_v(const Invocation& call);
int all_to_all_v(const Invocation& call);
int all_to_all_w(const Invocation& call);
int neighbor_exchange(const Invocation& call);

// messages.cpp
int send(const Invocation& call);
int receive(const Invocation& call);
int send_receive(const Invocation& call);
int send_receive_replace(const Invocation& call);
int receive_claimed(const Invocation& call);
int probe(const Invocation& call);
int try_probe(const Invocation& call);
int detach_buffer(const Invocation& call);

// requests.cpp
int wait_one(const Invocation& call);
int wait_all(const Invocation& call);
int wait_any(const Invocation& call);
int wait_some(const Invocation& call);
int test_one(const Invocation& call);
int test_all(const Invocation& call);
int test_any(const Invocation& call);
int test_some(const Invocation& call);
int start_one(const Invocation& call);
int start_all(const Invocation& call);
int cancel(const Invocation& call);
int free_request(const Invocation& call);

// communicators.cpp
int derive_communicator(const Invocation& call);
int create_cartesian(const Invocation& call);
int split_cartesian(const Invocation& call);
int create_graph(const Invocation& call);
int duplicate_later(const Invocation& call);
int create_from_group(const Invocation& call);
int create_intercommunicator(const Invocation& call);
int connect(const Invocation& call);
int create_without_parent(const Invocation& call);
int spawn(const Invocation& call);
int free_communicator(const Invocation& call);

// windows_and_files.cpp
int create_window(const Invocation& call);
int fence(const Invocation& call);
int use_window(const Invocation& call);
int free_window(const Invocation& call);
int open_file(const Invocation& call);
int use_file(const Invocation& call);
int close_file(const Invocation& call);

// datatypes.cpp
int free_datatype(const Invocation& call);

// entry_points.cpp. The hook for a function that not every library has, or null.
void* find_optional_hook(std::string_view name);

}  // namespace oddrank::mpi
