// What the wrappers know of MPI between MPI_Init and MPI_Finalize.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/mpi/handle_map.h"
#include "comm/mpi/shared_requests.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::mpi {

// A rank's neighbours, in the order of a neighbourhood collective's buffers. MPI_PROC_NULL stands for a border.
struct Neighbors {
  std::vector<int> sources;
  std::vector<int> destinations;
  bool is_graph = false;
};

struct Communicator {
  std::uint64_t key;
  GroupId group;
  std::vector<int> members;  // world ranks; both sides of an intercommunicator
  std::uint32_t first_side;  // 0 unless it is an intercommunicator
  int own_index;
  int rank;
  // Ranks in arguments refer to these members: all of them, or the other side.
  int first_peer;
  int peers;
  std::uint64_t creations = 0;
  bool has_persistent_requests = false;
  std::string name;
  std::optional<Neighbors> neighbors;  // looked up on first use
  GroupId neighborhood = 0;            // defined on first use

  [[nodiscard]] bool is_inter() const { return first_side != 0; }
  [[nodiscard]] bool has_peer(int peer) const { return peer >= 0 && peer < peers; }
};

struct Datatype {
  TypeId id = 0;
  std::uint64_t bytes = 0;
};

// A call that each MPI_Start makes anew.
struct PersistentCall {
  CallSpec spec;
  std::vector<std::byte> operands;
};

struct Request {
  CallId call = 0;       // 0 while a persistent request is inactive
  CallId companion = 0;  // the send of an MPI_Isendrecv
  GroupId group = 0;
  int first_peer = 0;
  bool is_receive = false;
  bool is_wildcard = false;
  bool is_cancelled = false;
  PersistentCall* persistent = nullptr;
};

struct Session {
  Abi abi;
  int world_rank = 0;
  int world_size = 0;
  Word world_group = 0;
  // MPI_Init and MPI_Finalize are collective, but belong to no communicator's sequence.
  GroupId life_cycle = 0;
  HandleMap<Communicator*> communicators;
  HandleMap<Communicator*> windows;
  HandleMap<Communicator*> files;
  HandleMap<Datatype> datatypes;
  HandleMap<Request> claimed_messages;
  HandleMap<Request> requests;
  SharedRequests shared_requests;
  // Until the program sets an error handler, a call that the library refuses ends the job.
  std::atomic<bool> may_survive_refusal{false};
  // How often each set of members has made a communicator without a common parent.
  std::map<std::uint64_t, std::uint64_t> parentless_creations;
  ConcurrencyLock creation_lock;
};

// Null while MPI is not being recorded.
inline std::atomic<Session*> active_session{nullptr};

// Null for MPI_COMM_NULL, and for a communicator that reaches beyond MPI_COMM_WORLD.
inline Communicator* find_communicator(Session& session, Word argument) {
  const Word handle = session.abi.handle(argument);
  Communicator* communicator = session.communicators.find(handle);
  if (communicator == nullptr && handle != session.abi.null_communicator) [[unlikely]] {
    the_recorder.note(NoteKind::kRemark,
                      "calls on a communicator that oddrank cannot follow, such as one from MPI_Comm_spawn "
                      "or MPI_Comm_connect, were not checked");
  }
  return communicator;
}

Communicator* adopt_communicator(Session& session, Word handle, std::uint64_t origin, const std::string& name);

// Makes the communicator of a duplicate, a window or a file, which has the parent's members but its own order of calls.
// All members must derive it at the same point. Returns null if it cannot be recorded.
std::unique_ptr<Communicator> derive_like(Communicator& parent, std::string_view function);
// The group in which the communicator's neighbourhood collectives are numbered.
GroupId neighborhood_of(Communicator& communicator);
const Neighbors& neighbors_of(const Session& session, Communicator& communicator, Word handle);

// Defines a datatype in the log. Returns Datatype{} for MPI_DATATYPE_NULL, since asking about it would abort the job.
Datatype learn_datatype(Session& session, Word handle);

inline Datatype find_datatype(Session& session, Word argument) {
  const Datatype known = session.datatypes.find(session.abi.handle(argument));
  return known.id != 0 ? known : learn_datatype(session, session.abi.handle(argument));
}

}  // namespace oddrank::mpi
