#include "comm/mpi/invocation.h"

#include <string>

namespace oddrank::mpi {

[[gnu::noinline]] void remember_request(const Invocation& invocation, const Request& request) {
  Session& session = *invocation.session;
  const Request earlier = session.requests.exchange(session.abi.handle_at(invocation.last()), request);
  // Libraries give one shared handle to all operations that complete at once.
  if (!earlier.is_receive) the_recorder.done(earlier.call, Outcome::kCompleted);
}

Request request_for(const CallSpec& call, const Communicator& communicator) {
  const bool receives = is_receive(call.op);
  return {.group = call.group,
          .first_peer = communicator.first_peer,
          .is_receive = receives,
          .is_wildcard = receives && (call.peer == kAnyPeer || call.tag == kAnyTag)};
}

[[gnu::noinline]] static void record_error(CallId call, int result) {
  // Both families number the complaints about arguments from MPI_ERR_BUFFER to MPI_ERR_RANK.
  constexpr int kLastArgumentError = 6;
  const Session* session = active_session.load();
  int error_class = kLastArgumentError + 1;
  if (session != nullptr) library<"PMPI_Error_class">(result, &error_class);
  const Outcome outcome = error_class <= kLastArgumentError                                    ? Outcome::kCancelled
                          : session != nullptr && error_class == session->abi.truncation_error ? Outcome::kDetached
                                                                                               : Outcome::kFailed;
  the_recorder.failed(call, outcome, "MPI error class " + std::to_string(error_class));
}

void record_result(CallId call, int result) {
  result == kSuccess ? the_recorder.done(call, Outcome::kCompleted) : record_error(call, result);
}

// Setting up a persistent collective is collective. Its starts may then come in any order among the
// communicator's other calls, so they are numbered in a group of their own.
[[gnu::noinline]] static int prepare_persistent(const Invocation& invocation, const CallSpec& call,
                                                Communicator& communicator) {
  auto kept = std::make_unique<PersistentCall>(PersistentCall{call, {call.operands.begin(), call.operands.end()}});
  kept->spec.operands = kept->operands;
  CallSpec setting_up = call;
  setting_up.flags = call_flags::kBlocking | call_flags::kPersistent;
  const CallId id = is_collective(call.op) ? the_recorder.call(setting_up) : 0;
  const int result = invocation.forward();
  record_result(id, result);
  if (is_collective(call.op)) {
    const auto own_group = derive_like(communicator, std::string(traits(call.op).mpi_name) + "_init");
    kept->spec.group = own_group ? own_group->group : 0;
    kept->spec.operands = {};
  } else {
    communicator.has_persistent_requests = true;
  }
  if (result != kSuccess) return result;
  Request request = request_for(call, communicator);
  request.persistent = kept.release();
  remember_request(invocation, request);
  return result;
}

int record_and_forward(const Invocation& invocation, const CallSpec& call, Communicator& communicator) {
  if (invocation.form == Form::kPersistent) return prepare_persistent(invocation, call, communicator);
  const CallId id = the_recorder.call(call);
  const int result = invocation.forward();
  if (invocation.form == Form::kBlocking || result != kSuccess) {
    // A file that cannot be opened is no failure to communicate.
    record_result(id, call.op >= Op::kFileOpen ? kSuccess : result);
  } else {
    Request request = request_for(call, communicator);
    request.call = id;
    remember_request(invocation, request);
  }
  return result;
}

int run_on(const Invocation& invocation, Communicator* communicator) {
  if (communicator == nullptr) return invocation.forward();
  const CallSpec call{
      .op = invocation.op, .group = communicator->group, .site = invocation.site(), .flags = invocation.flags()};
  return record_and_forward(invocation, call, *communicator);
}

}  // namespace oddrank::mpi
