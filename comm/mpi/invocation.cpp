#include "comm/mpi/invocation.h"

#include <string>

namespace oddrank::mpi {
namespace {

void remember_request(const Invocation& invocation, const Request& request) {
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

}  // namespace

void record_result(CallId call, int result) {
  if (result == kSuccess) return the_recorder.done(call, Outcome::kCompleted);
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

int record_and_forward(const Invocation& invocation, const CallSpec& call, Communicator& communicator) {
  if (invocation.form == Form::kPersistent) {
    auto kept = std::make_unique<PersistentCall>(PersistentCall{call, {call.operands.begin(), call.operands.end()}});
    kept->spec.operands = kept->operands;
    const int result = invocation.forward();
    if (result != kSuccess) return result;
    communicator.has_persistent_requests = true;
    Request request = request_for(call, communicator);
    request.persistent = kept.release();
    remember_request(invocation, request);
    return result;
  }
  const CallId id = the_recorder.call(call);
  const int result = invocation.forward();
  if (invocation.form == Form::kBlocking || result != kSuccess) {
    record_result(id, result);
  } else {
    Request request = request_for(call, communicator);
    request.call = id;
    remember_request(invocation, request);
  }
  return result;
}

}  // namespace oddrank::mpi
