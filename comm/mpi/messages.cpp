#include <optional>
#include <span>

#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

constexpr std::size_t kNoPayload = 0xFF;

// Where a message's description lies among the arguments.
struct Layout {
  std::size_t count;  // followed by the datatype
  std::size_t peer;   // followed by the tag
  std::size_t communicator;
};

class Message {
 public:
  Message(const Invocation& call, Op op, Layout layout, std::uint16_t flags)
      : call_(call), communicator_(call.communicator(layout.communicator)) {
    const int peer = call.integer(layout.peer);
    const bool is_any = is_receive(op) && peer == call.session->abi.any_source;
    if (communicator_ == nullptr) return;
    // MPI_PROC_NULL sends nothing, and the library itself refuses any other peer that is out of range.
    if (!is_any && !communicator_->has_peer(peer)) {
      if (peer != call.session->abi.proc_null)
        note_bad_argument(call, "MPI_ERR_RANK", is_send(op) ? "destination" : "source", peer, communicator_);
      communicator_ = nullptr;
      return;
    }
    if (const int tag = call.integer(layout.peer + 1); tag < (is_send(op) ? 0 : kAnyTag))
      note_bad_argument(call, "MPI_ERR_TAG", "tag", tag);
    if (is_any && call.form == Form::kBlocking && call.last() == call.session->abi.status_ignore)
      flags |= call_flags::kIgnoresSource;
    spec_ = {.op = op,
             .group = communicator_->group,
             .site = call.site(),
             .flags = flags,
             .peer = is_any ? kAnyPeer : communicator_->first_peer + peer,
             .tag = call.integer(layout.peer + 1)};
    if (layout.count == kNoPayload) return;
    if (call.count(layout.count) < 0) note_bad_argument(call, "MPI_ERR_COUNT", "count", call.count(layout.count));
    OperandList operands(storage_);
    operands.add(Role::kData, call.datatype(layout.count + 1).id, call.count(layout.count));
    operands.attach_to(spec_);
  }

  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  explicit operator bool() const { return communicator_ != nullptr; }

  [[nodiscard]] CallId record() const { return *this ? the_recorder.call(spec_) : 0; }
  int run() const {
    if (*this) return record_and_forward(call_, spec_, *communicator_);
    const int result = call_.forward();
    if (result == kSuccess && call_.form == Form::kImmediate) remember_request(call_, {});
    return result;
  }

  [[nodiscard]] Request request(CallId id) const {
    Request pending = request_for(spec_, *communicator_);
    pending.call = id;
    return pending;
  }

  // Forwards a call whose last argument is the status of this receive.
  int forward_with_status() {
    if (is_wildcard() && call_.last() == call_.session->abi.status_ignore) call_.last() = word_of(status_.data());
    return call_.forward();
  }

  void record_receipt(CallId id, int result) const {
    if (result != kSuccess && *this) the_recorder.stop_numbering_receives(spec_.group);
    if (result != kSuccess || !*this) return record_result(id, result);
    const Abi& abi = call_.session->abi;
    // A matched probe has claimed its message, but ends only with the receive that takes it.
    const bool is_claim = spec_.op == Op::kMatchedProbe;
    const Outcome outcome = is_claim ? Outcome::kEnqueued : Outcome::kCompleted;
    if (is_claim)
      call_.session->claimed_messages.exchange(abi.handle_at(call_.arguments[call_.arity - 2]), request(id));
    if (!is_wildcard()) return the_recorder.done(id, outcome);
    the_recorder.received(id, outcome, communicator_->first_peer + abi.source_in(call_.last()),
                          abi.tag_in(call_.last()));
  }

  int run_blocking_receive() {
    const CallId id = record();
    const int result = forward_with_status();
    record_receipt(id, result);
    if (result == kSuccess && *this && !is_wildcard()) call_.offer_to_echo(spec_);
    return result;
  }

 private:
  [[nodiscard]] bool is_wildcard() const { return *this && (spec_.peer == kAnyPeer || spec_.tag == kAnyTag); }

  const Invocation& call_;
  Communicator* communicator_;
  CallSpec spec_{};
  alignas(format::Operand) std::array<std::byte, sizeof(format::Operand)> storage_;
  std::array<Word, 4> status_;
};

// (buffer, count, type, peer, tag, communicator)
constexpr Layout kOneWay{1, 3, 5};
// (source, tag, communicator)
constexpr Layout kProbe{kNoPayload, 0, 2};

int exchange(const Invocation& call, Layout outgoing_layout, Layout incoming_layout) {
  const std::uint16_t send_flags = call.form == Form::kBlocking ? call.provisional(Op::kSend) : 0;
  const Message outgoing(call, Op::kSend, outgoing_layout, send_flags);
  Message incoming(call, Op::kReceive, incoming_layout, 0);
  if (!outgoing && !incoming) return call.forward();
  const std::array ids{incoming.record(), outgoing.record()};
  if (call.form == Form::kImmediate) {
    const int result = call.forward();
    Request both = incoming ? incoming.request(ids[0]) : outgoing.request(ids[1]);
    both.companion = incoming ? ids[1] : 0;
    // Not every library says which message the wildcard receive of an MPI_Isendrecv took.
    both.is_wildcard = false;
    if (result == kSuccess) {
      remember_request(call, both);
    } else {
      for (const CallId id : ids) record_result(id, result);
    }
    return result;
  }
  the_recorder.wait(std::span(ids).subspan(incoming ? 0 : 1, incoming && outgoing ? 2 : 1), WaitMode::kAll,
                    call.site());
  const int result = incoming.forward_with_status();
  incoming.record_receipt(ids[0], result);
  record_result(ids[1], result, send_flags);
  the_recorder.resume(result != kSuccess);
  return result;
}

}  // namespace

int send(const Invocation& call) { return Message(call, call.op, kOneWay, call.flags()).run(); }

int receive(const Invocation& call) {
  Message message(call, call.op, kOneWay, call.flags());
  return call.form == Form::kBlocking ? message.run_blocking_receive() : message.run();
}

// (send, count, type, destination, tag, receive, count, type, source, tag, communicator, status)
int send_receive(const Invocation& call) { return exchange(call, {1, 3, 10}, {6, 8, 10}); }

// (buffer, count, type, destination, tag, source, tag, communicator, status)
int send_receive_replace(const Invocation& call) { return exchange(call, {1, 3, 7}, {1, 5, 7}); }

int probe(const Invocation& call) {
  return Message(call, call.op, kProbe, call_flags::kBlocking).run_blocking_receive();
}

// (buffer, count, type, message, status or request). The message is there, so this never waits for a peer.
int receive_claimed(const Invocation& call) {
  if (call.arguments[3] == 0) return call.forward();
  const Request claim = call.session->claimed_messages.take(call.session->abi.handle_at(call.arguments[3]));
  CallSpec spec{.op = call.op,
                .group = claim.group,
                .site = call.site(),
                .flags = call.flags(),
                .peer = kAnyPeer,
                .parent = claim.call};
  const Datatype type = call.datatype(2);
  OperandList operands(the_recorder.scratch());
  operands.add(Role::kData, type.id, call.count(1));
  operands.attach_to(spec);
  the_recorder.call(spec);
  return call.forward();
}

// The fourth argument is the flag. Only a success, or a long run of failures, is recorded.
int try_probe(const Invocation& call) {
  // Recorded after the fact, a success is no different from a blocking probe.
  Message message(call, call.op, kProbe, call_flags::kBlocking);
  const int result = message.forward_with_status();
  if (!message || result != kSuccess) return result;
  if (*reinterpret_cast<const int*>(call.arguments[3]) != 0) {
    message.record_receipt(message.record(), result);
  } else if (the_recorder.is_poll_record_due()) {
    const CallId id = Message(call, Op::kProbe, kProbe, call_flags::kImmediate).record();
    the_recorder.wait({&id, 1}, WaitMode::kPoll, call.site());
  }
  return result;
}

int detach_buffer(const Invocation& call) {
  the_recorder.wait({}, WaitMode::kBufferedSends, call.site());
  const int result = call.forward();
  the_recorder.resume(false);
  return result;
}

}  // namespace oddrank::mpi
