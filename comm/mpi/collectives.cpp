// Arguments that the standard calls insignificant may hold anything, so they are never looked at.
#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

// Describes one collective call. The communicator is the last argument before any info and request.
class Collective {
 public:
  explicit Collective(const Invocation& call)
      : call_(call),
        handle_(call.arguments[call.arity - 1 - static_cast<std::size_t>(call.form)]),
        communicator_(find_communicator(*call.session, handle_)),
        operands_(the_recorder.scratch()) {}

  explicit operator bool() const { return communicator_ != nullptr; }
  [[nodiscard]] bool is_inter() const { return communicator_->is_inter(); }
  [[nodiscard]] int rank() const { return communicator_->rank; }
  [[nodiscard]] int peers() const { return communicator_->peers; }
  [[nodiscard]] bool is_root() const { return is_root_; }
  // Whether this rank exchanges data with the root. Across an intercommunicator, the root's own side does not.
  [[nodiscard]] bool is_partner() const { return is_partner_; }

  void set_root(std::size_t index) {
    const int root = call_.integer(index);
    is_partner_ = communicator_->has_peer(root);
    is_root_ = is_inter() ? root == call_.session->abi.root : root == rank();
    if (!is_partner_ && !is_inter()) note_bad_argument(call_, "MPI_ERR_ROOT", "root", root, communicator_);
    spec_.peer = is_root_ ? communicator_->own_index : is_partner_ ? communicator_->first_peer + root : kNoPeer;
    agree_on(static_cast<std::uint64_t>(root));
  }

  void set_reduction(std::size_t index) { spec_.reduction = call_.session->abi.reduction(call_.arguments[index]); }

  // Returns the size in bytes.
  std::uint64_t add(Role role, std::int64_t count, std::size_t type_index) {
    const Datatype type = call_.datatype(type_index);
    if (count < 0) note_bad_argument(call_, "MPI_ERR_COUNT", "count", count);
    if (count < 0 || (type.id == 0 && count != 0)) return 0;
    operands_.add(role, type.id, count);
    return static_cast<std::uint64_t>(count) * type.bytes;
  }

  // The count is followed by its datatype.
  std::uint64_t add(Role role, std::size_t count_index) { return add(role, call_.count(count_index), count_index + 1); }

  void add_each(Role role, std::size_t counts_index, std::size_t type_index) {
    if (call_.arguments[counts_index] == 0) return;
    std::int64_t total = 0;
    for (int peer = 0; peer < peers(); ++peer) total += call_.count_at(counts_index, peer);
    operands_.begin(role, call_.datatype(type_index).id, total, static_cast<std::size_t>(peers()));
    for (int peer = 0; peer < peers(); ++peer) operands_.add_extent(call_.count_at(counts_index, peer));
  }

  void add_each_with_own_type(Role role, std::size_t counts_index, std::size_t types_index) {
    if (call_.arguments[counts_index] == 0 || call_.arguments[types_index] == 0) return;
    for (int peer = 0; peer < peers(); ++peer) {
      const std::int64_t count = call_.count_at(counts_index, peer);
      const Word type = call_.session->abi.handle_at(call_.arguments[types_index], static_cast<std::size_t>(peer));
      operands_.add(role, count > 0 ? find_datatype(*call_.session, type).id : 0, count, {&count, 1});
    }
  }

  // `counts` is one count or, with `is_list`, an array; `types` likewise, with `has_type_list`.
  void add_neighbors(Role role, std::size_t counts, bool is_list, std::size_t types, bool has_type_list = false) {
    const Neighbors& all = neighbors_of(*call_.session, *communicator_, handle_);
    const std::vector<int>& neighbors = role == Role::kSendTo ? all.destinations : all.sources;
    for (std::size_t index = 0; index < neighbors.size(); ++index) {
      if (!communicator_->has_peer(neighbors[index])) continue;
      const std::int64_t count = is_list ? call_.count_at(counts, static_cast<int>(index)) : call_.count(counts);
      const Word type =
          has_type_list ? call_.session->abi.handle_at(call_.arguments[types], index) : call_.arguments[types];
      const std::int64_t neighbor = neighbors[index];
      operands_.add(role, count > 0 ? find_datatype(*call_.session, type).id : 0, count, {&neighbor, 1});
    }
  }

  // The two sides of an intercommunicator have no argument in common.
  void agree_on(std::uint64_t value) {
    if (!is_inter()) spec_.agreement = mix(spec_.agreement, value);
  }

  int run() {
    if (communicator_ == nullptr) return call_.forward();
    spec_.op = call_.op;
    spec_.group = is_among_neighbors(call_.op) ? neighborhood_of(*communicator_) : communicator_->group;
    spec_.site = call_.site();
    spec_.flags = call_.flags();
    operands_.attach_to(spec_);
    return record_and_forward(call_, spec_, *communicator_);
  }

 private:
  const Invocation& call_;
  Word handle_;
  Communicator* communicator_;
  OperandList operands_;
  CallSpec spec_{};
  bool is_root_ = false;
  bool is_partner_ = false;
};

}  // namespace

int barrier(const Invocation& call) { return Collective(call).run(); }

// The arguments are those of the collective of the same name.
int neighbor_exchange(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  const bool has_type_lists = call.op == Op::kNeighborAllToAllW;
  if (has_type_lists || call.op == Op::kNeighborAllToAllV) {
    collective.add_neighbors(Role::kSendTo, 1, true, 3, has_type_lists);
    collective.add_neighbors(Role::kReceiveFrom, 5, true, 7, has_type_lists);
  } else {
    const bool has_count_list = call.op == Op::kNeighborAllGatherV;
    collective.add_neighbors(Role::kSendTo, 1, false, 2);
    collective.add_neighbors(Role::kReceiveFrom, 4, has_count_list, has_count_list ? 6 : 5);
  }
  return collective.run();
}

// (buffer, count, type, root)
int broadcast(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_root(3);
  if (collective.is_root() || collective.is_partner()) collective.agree_on(collective.add(Role::kData, 1));
  return collective.run();
}

// (send, receive, count, type, operation, root)
int reduce(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_root(5);
  if (collective.is_root() || collective.is_partner()) {
    collective.set_reduction(4);
    collective.agree_on(collective.add(Role::kData, 2));
  }
  return collective.run();
}

// (send, receive, count, type, operation)
[[gnu::flatten]] int all_reduce(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_reduction(4);
  collective.agree_on(collective.add(Role::kData, 2));
  return collective.run();
}

// (send, receive, count, type, operation). Across an intercommunicator each side has its own counts.
int reduce_scatter(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_reduction(4);
  if (!collective.is_inter()) collective.agree_on(collective.add(Role::kReceive, 2));
  return collective.run();
}

// (send, receive, counts, type, operation)
int reduce_scatter_v(const Invocation& call) {
  Collective collective(call);
  if (!collective || call.arguments[2] == 0) return collective.run();
  collective.set_reduction(4);
  if (!collective.is_inter()) {
    collective.add_each(Role::kSendEach, 2, 3);
    collective.add(Role::kReceive, call.count_at(2, collective.rank()), 3);
  }
  return collective.run();
}

// (send, count, type, receive, count, type, root)
int gather(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_root(6);
  std::uint64_t block = 0;
  if (collective.is_partner() && !call.is_in_place(0)) block = collective.add(Role::kSend, 1);
  if (collective.is_root()) block = collective.add(Role::kReceive, 4);
  collective.agree_on(block);
  return collective.run();
}

// (send, count, type, receive, counts, displacements, type, root)
int gather_v(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_root(7);
  if (collective.is_partner() && !call.is_in_place(0)) collective.add(Role::kSend, 1);
  if (collective.is_root()) collective.add_each(Role::kReceiveEach, 4, 6);
  return collective.run();
}

// (send, count, type, receive, count, type, root)
int scatter(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_root(6);
  std::uint64_t block = 0;
  if (collective.is_root()) block = collective.add(Role::kSend, 1);
  if (collective.is_partner() && !call.is_in_place(3)) block = collective.add(Role::kReceive, 4);
  collective.agree_on(block);
  return collective.run();
}

// (send, counts, displacements, type, receive, count, type, root)
int scatter_v(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.set_root(7);
  if (collective.is_root()) collective.add_each(Role::kSendEach, 1, 3);
  if (collective.is_partner() && !call.is_in_place(4)) collective.add(Role::kReceive, 5);
  return collective.run();
}

// (send, count, type, receive, count, type), which is also MPI_Alltoall's list.
int all_gather(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  collective.add(Role::kSend, call.is_in_place(0) ? 4 : 1);
  collective.agree_on(collective.add(Role::kReceive, 4));
  return collective.run();
}

// (send, count, type, receive, counts, displacements, type)
int all_gather_v(const Invocation& call) {
  Collective collective(call);
  if (!collective || call.arguments[4] == 0) return collective.run();
  if (call.is_in_place(0)) {
    collective.add(Role::kSend, call.count_at(4, collective.rank()), 6);
  } else {
    collective.add(Role::kSend, 1);
  }
  collective.add_each(Role::kReceiveEach, 4, 6);
  return collective.run();
}

// (send, counts, displacements, type, receive, counts, displacements, type)
int all_to_all_v(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  const std::size_t sent = call.is_in_place(0) ? 5 : 1;
  collective.add_each(Role::kSendEach, sent, sent + 2);
  collective.add_each(Role::kReceiveEach, 5, 7);
  return collective.run();
}

// (send, counts, displacements, types, receive, counts, displacements, types)
int all_to_all_w(const Invocation& call) {
  Collective collective(call);
  if (!collective) return call.forward();
  const std::size_t sent = call.is_in_place(0) ? 5 : 1;
  collective.add_each_with_own_type(Role::kSendEach, sent, sent + 2);
  collective.add_each_with_own_type(Role::kReceiveEach, 5, 7);
  return collective.run();
}

}  // namespace oddrank::mpi
