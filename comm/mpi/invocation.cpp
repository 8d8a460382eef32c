#include "comm/mpi/invocation.h"

#include <string>

namespace oddrank::mpi {

[[gnu::noinline]] void remember_request(const Invocation& invocation, const Request& request) {
  Session& session = *invocation.session;
  const Word handle = session.abi.handle_at(invocation.last());
  if (session.abi.is_shared(handle) && request.persistent == nullptr) return session.shared_requests.add(request.call);
  if (request.call == 0 && request.persistent == nullptr) return;
  // Another thread has completed the earlier request, and has yet to say so.
  const Request earlier = session.requests.exchange(handle, request);
  if (!earlier.is_receive) the_recorder.done(earlier.call, Outcome::kCompleted);
}

Request request_for(const CallSpec& call, const Communicator& communicator) {
  const bool receives = is_receive(call.op);
  return {.group = call.group,
          .first_peer = communicator.first_peer,
          .is_receive = receives,
          .is_wildcard = receives && (call.peer == kAnyPeer || call.tag == kAnyTag)};
}

[[gnu::noinline]] static void record_error(CallId call, int result, Outcome if_refused) {
  const Session* session = active_session.load();
  if (session == nullptr) return the_recorder.failed(call, Outcome::kFailed, "MPI error " + std::to_string(result));
  int error_class = 0;
  library<"PMPI_Error_class">(result, &error_class);
  const Outcome outcome = session->abi.is_refusal(error_class)           ? if_refused
                          : error_class == session->abi.truncation_error ? Outcome::kDetached
                                                                         : Outcome::kFailed;
  constexpr std::size_t kLongestError = 1024;
  std::string name(kLongestError + 1, '\0');
  int length = 0;
  library<"PMPI_Error_string">(error_class, name.data(), &length);
  the_recorder.failed(call, outcome, name.c_str());
}

void record_result(CallId call, int result, std::uint16_t flags) {
  if (result == kSuccess) return the_recorder.done(call, Outcome::kCompleted);
  record_error(call, result, (flags & call_flags::kProvisional) != 0 ? Outcome::kRejected : Outcome::kCancelled);
}

void record_end(CallId id, const CallSpec& call, int result) {
  if (result != kSuccess && is_receive(call.op)) the_recorder.stop_numbering_receives(call.group);
  // A file that cannot be opened is no failure to communicate.
  record_result(id, call.op >= Op::kFileOpen ? kSuccess : result, call.flags);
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
    record_end(id, call, result);
    if (result == kSuccess) invocation.offer_to_echo(call);
  } else {
    if ((call.flags & call_flags::kProvisional) != 0) the_recorder.done(id, Outcome::kEnqueued);
    Request request = request_for(call, communicator);
    request.call = id;
    remember_request(invocation, request);
  }
  return result;
}

int run_on(const Invocation& invocation, Communicator* communicator, std::span<const SharedArgument> arguments) {
  if (communicator == nullptr) return invocation.forward();
  CallSpec call{
      .op = invocation.op, .group = communicator->group, .site = invocation.site(), .flags = invocation.flags()};
  OperandList operands(the_recorder.scratch());
  for (const auto& [name, values] : arguments) {
    operands.add(Role::kArgument, the_recorder.define_basic_type(name, 0), 0, values);
    for (const std::int64_t value : values) call.agreement = mix(call.agreement, static_cast<std::uint64_t>(value));
  }
  operands.attach_to(call);
  return record_and_forward(invocation, call, *communicator);
}

[[gnu::cold]] void note_bad_argument(const Invocation& invocation, const char* error_class, const char* noun,
                                     std::int64_t value, const Communicator* whose_ranks) {
  if (invocation.session->may_survive_refusal) return;
  const std::string_view name = invocation.name;
  std::string text = std::string(name.substr(name.find("MPI_"))) + ": " + error_class + ": the " + noun + " is " +
                     std::to_string(value);
  if (whose_ranks != nullptr)
    text += ", and " + whose_ranks->name + " has the ranks 0 to " + std::to_string(whose_ranks->peers - 1);
  the_recorder.record_bad_argument(text);
}

}  // namespace oddrank::mpi
