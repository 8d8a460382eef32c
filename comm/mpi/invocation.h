// Describes an intercepted MPI call to its handler, and helps the handler to record and forward it.
#pragma once

#include <array>
#include <cstdint>

#include "comm/mpi/session.h"

namespace oddrank::mpi {

// The form of an MPI function. Each enumerator's value is how many arguments follow a collective's communicator.
enum class Form : std::uint8_t {
  kBlocking,
  kImmediate,   // the last argument receives a request
  kPersistent,  // likewise, but the call begins only with MPI_Start; a collective's info comes before that
};

// One call of an MPI function, on its way to the library. Arguments are numbered as in the standard, from 0.
struct Invocation {
  using Forward = int (*)(void* function, const Word* arguments);

  [[nodiscard]] int integer(std::size_t index) const { return static_cast<int>(arguments[index]); }
  [[nodiscard]] std::int64_t count(std::size_t index) const {
    return has_large_counts ? static_cast<std::int64_t>(arguments[index]) : integer(index);
  }
  [[nodiscard]] std::int64_t count_at(std::size_t array, int element) const {
    return has_large_counts ? reinterpret_cast<const std::int64_t*>(arguments[array])[element]
                            : reinterpret_cast<const int*>(arguments[array])[element];
  }
  [[nodiscard]] bool is_in_place(std::size_t index) const { return arguments[index] == session->abi.in_place; }
  [[nodiscard]] Word& last() const { return arguments[arity - 1]; }

  [[nodiscard]] Communicator* communicator(std::size_t index) const {
    return find_communicator(*session, arguments[index]);
  }
  [[nodiscard]] Datatype datatype(std::size_t index) const { return find_datatype(*session, arguments[index]); }
  [[nodiscard]] SiteId site() const { return the_recorder.hook_site(return_address, arguments); }
  // Call this once the call has succeeded, unless its record depends on more than its arguments.
  void offer_to_echo(const CallSpec& call) const {
    if (key != nullptr) the_recorder.offer_to_echo(*key, call, return_address, arguments);
  }

  [[nodiscard]] std::uint16_t flags() const {
    if (form == Form::kPersistent) return call_flags::kImmediate | call_flags::kPersistent;
    return (form == Form::kBlocking ? call_flags::kBlocking : call_flags::kImmediate) | provisional(op);
  }

  // A refused call must not pair up. A receive pairs up only once it has finished, so it needs no flag.
  [[nodiscard]] std::uint16_t provisional(Op of) const {
    const bool may_be_refused = !is_nested && session->may_survive_refusal.load(std::memory_order_relaxed);
    return may_be_refused && !is_receive(of) && of < Op::kFileOpen ? call_flags::kProvisional : 0;
  }
  int forward() const { return forward_with(function, arguments); }

  Word* arguments;
  std::size_t arity;
  Forward forward_with;
  void* function;
  const void* return_address;
  Session* session;
  const char* name;
  Op op;
  Form form;
  bool has_large_counts;
  bool is_nested;        // it comes from a callback, within another call that may itself be provisional
  const Echo::Key* key;  // null for a call that cannot be echoed
};

// A handler forwards its invocation exactly once, and returns the result.
using Handler = int (*)(const Invocation&);

// Records the call, forwards it, and then records its end or remembers its request.
int record_and_forward(const Invocation& invocation, const CallSpec& call, Communicator& communicator);

// An array that all members must pass alike.
struct SharedArgument {
  std::string_view name;
  std::vector<std::int64_t> values;
};

// Records and forwards a collective that moves no data. It only forwards if the communicator is null.
int run_on(const Invocation& invocation, Communicator* communicator, std::span<const SharedArgument> arguments = {});

// The library is about to refuse the call. If that will end the job, this records why.
void note_bad_argument(const Invocation& invocation, const char* error_class, const char* noun, std::int64_t value,
                       const Communicator* whose_ranks = nullptr);

// Binds the request that the invocation has just returned. `request` is empty if the call was not recorded.
void remember_request(const Invocation& invocation, const Request& request);
Request request_for(const CallSpec& call, const Communicator& communicator);

// Records the outcome of a call that the library has just returned from.
void record_result(CallId call, int result, std::uint16_t flags = 0);
// Likewise for a call that leaves no request behind. After a failed receive, a message may never be taken.
void record_end(CallId id, const CallSpec& call, int result);

}  // namespace oddrank::mpi
