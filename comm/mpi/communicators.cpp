// Handles differ between ranks and are reused, so a communicator is named by how it came to be:
// its parent, how many the parent had made before, and its members. That takes no message.
#include <algorithm>
#include <numeric>

#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

// Empty if a member lies outside MPI_COMM_WORLD.
std::vector<int> world_ranks_of(const Session& session, Word group) {
  int size = 0;
  library<"PMPI_Group_size">(group, &size);
  std::vector<int> local(static_cast<std::size_t>(size));
  std::iota(local.begin(), local.end(), 0);
  std::vector<int> world(local.size());
  if (size != 0) library<"PMPI_Group_translate_ranks">(group, size, local.data(), session.world_group, world.data());
  if (std::ranges::count(world, kUndefined) != 0) world.clear();
  return world;
}

template <FunctionName kGetGroup>
std::vector<int> members_of(const Session& session, Word communicator) {
  Word group = 0;
  library<kGetGroup>(communicator, &group);
  std::vector<int> members = world_ranks_of(session, group);
  library<"PMPI_Group_free">(&group);
  return members;
}

std::uint64_t mix_members(std::uint64_t key, const std::vector<int>& members) {
  for (const int member : members) key = mix(key, static_cast<std::uint64_t>(member));
  return key;
}

// Fills in all but the key and the group. `members` is left empty if the communicator cannot be followed.
Communicator inspect(const Session& session, Word handle) {
  Communicator communicator{.members = members_of<"PMPI_Comm_group">(session, handle)};
  library<"PMPI_Comm_rank">(handle, &communicator.rank);
  communicator.own_index = communicator.rank;
  communicator.peers = static_cast<int>(communicator.members.size());
  int is_inter = 0;
  library<"PMPI_Comm_test_inter">(handle, &is_inter);
  if (is_inter == 0) return communicator;

  std::vector<int>& members = communicator.members;
  const std::vector<int> remote = members_of<"PMPI_Comm_remote_group">(session, handle);
  if (members.empty() || remote.empty()) return {};
  const bool is_first_side = members.front() < remote.front();
  communicator.first_side = static_cast<std::uint32_t>(is_first_side ? members.size() : remote.size());
  communicator.peers = static_cast<int>(remote.size());
  (is_first_side ? communicator.first_peer : communicator.own_index) += static_cast<int>(communicator.first_side);
  members.insert(is_first_side ? members.end() : members.begin(), remote.begin(), remote.end());
  return communicator;
}

std::unique_ptr<Communicator> define(Communicator communicator, std::uint64_t origin, const std::string& name) {
  communicator.name = name;
  communicator.key = mix_members(mix(origin, communicator.first_side), communicator.members);
  communicator.group = the_recorder.define_group({.key = communicator.key,
                                                  .api = Api::kMpi,
                                                  .members = communicator.members,
                                                  .name = name,
                                                  .first_side = communicator.first_side});
  return communicator.group != 0 ? std::make_unique<Communicator>(std::move(communicator)) : nullptr;
}

Communicator* bind(Session& session, Word handle, std::unique_ptr<Communicator> communicator) {
  Communicator* bound = communicator.release();
  const std::unique_ptr<Communicator> stale(session.communicators.exchange(handle, bound));
  if (stale) the_recorder.interrupt_echoes();
  return bound;
}

std::uint64_t count_parentless(Session& session, std::uint64_t key) {
  const std::lock_guard guard(session.creation_lock);
  return ++session.parentless_creations[key];
}

std::string name_for(std::string_view function, std::uint64_t ordinal) {
  return "MPI_" + std::string(function) + "#" + std::to_string(ordinal);
}

// For a communicator whose members have no parent in common, so that only the members can name it.
int adopt_parentless(const Invocation& call, int result, Word place) {
  Session& session = *call.session;
  if (result != kSuccess || session.abi.handle_at(place) == session.abi.null_communicator) return result;
  Communicator created = inspect(session, session.abi.handle_at(place));
  const std::uint64_t key = mix_members(created.first_side, created.members);
  const std::uint64_t ordinal = count_parentless(session, key);
  const std::string name =
      created.is_inter() ? "intercommunicator#" + std::to_string(ordinal) : name_for("Comm_create_from_group", ordinal);
  bind(session, session.abi.handle_at(place), define(std::move(created), mix(key, ordinal), name));
  return result;
}

int derive(const Invocation& call, std::span<const SharedArgument> arguments) {
  Communicator* parent = call.communicator(0);
  if (parent == nullptr) return call.forward();
  const int result = run_on(call, parent, arguments);
  if (result == kSuccess) {
    const std::uint64_t ordinal = ++parent->creations;
    adopt_communicator(*call.session, call.session->abi.handle_at(call.last()), mix(parent->key, ordinal),
                       name_for(traits(call.op).mpi_name, ordinal));
  }
  return result;
}

std::vector<std::int64_t> numbers_at(const Invocation& call, std::size_t index, std::int64_t count) {
  const auto* numbers = reinterpret_cast<const int*>(call.arguments[index]);
  return {numbers, numbers + (numbers != nullptr ? std::max<std::int64_t>(count, 0) : 0)};
}

std::vector<std::int64_t> flags_at(const Invocation& call, std::size_t index, std::int64_t count) {
  std::vector<std::int64_t> flags = numbers_at(call, index, count);
  for (std::int64_t& flag : flags) flag = flag != 0 ? 1 : 0;
  return flags;
}

// The two leaders of MPI_Intercomm_create meet in a group of their own. Null for any other rank.
std::unique_ptr<Communicator> define_bridge(const Invocation& call, const Communicator* local) {
  const Communicator* peers = local != nullptr && local->rank == call.integer(1) ? call.communicator(2) : nullptr;
  if (peers == nullptr || !peers->has_peer(call.integer(3))) return nullptr;
  Communicator bridge{
      .members = {
          call.session->world_rank,
          peers->members[static_cast<std::size_t>(peers->first_peer) + static_cast<std::size_t>(call.integer(3))]}};
  if (bridge.members[0] == bridge.members[1]) return nullptr;
  std::ranges::sort(bridge.members);
  const std::uint64_t key = mix_members(mix(mix(peers->key, "bridge"), call.integer(4)), bridge.members);
  return define(std::move(bridge), mix(key, count_parentless(*call.session, key)),
                peers->name + " with tag " + std::to_string(call.integer(4)));
}

}  // namespace

Communicator* adopt_communicator(Session& session, Word handle, std::uint64_t origin, const std::string& name) {
  if (handle == session.abi.null_communicator) return nullptr;
  return bind(session, handle, define(inspect(session, handle), origin, name));
}

std::unique_ptr<Communicator> derive_like(Communicator& parent, std::string_view function) {
  const std::uint64_t ordinal = ++parent.creations;
  Communicator copy = parent;
  copy.creations = 0;
  copy.neighborhood = 0;
  copy.has_persistent_requests = false;
  return define(std::move(copy), mix(parent.key, ordinal), name_for(function, ordinal));
}

// (parent, ..., result)
int derive_communicator(const Invocation& call) { return derive(call, {}); }

// (parent, number of dimensions, dims, periods, reorder, result)
int create_cartesian(const Invocation& call) {
  const int count = call.integer(1);
  return derive(call, std::array{SharedArgument{"dims", numbers_at(call, 2, count)},
                                 SharedArgument{"periods", flags_at(call, 3, count)}});
}

// (parent, remain_dims, result)
int split_cartesian(const Invocation& call) {
  const Communicator* parent = call.communicator(0);
  int topology = kUndefined;
  int count = 0;
  if (parent != nullptr) library<"PMPI_Topo_test">(call.arguments[0], &topology);
  if (topology == call.session->abi.cartesian) library<"PMPI_Cartdim_get">(call.arguments[0], &count);
  return derive(call, std::array{SharedArgument{"remain_dims", flags_at(call, 1, count)}});
}

// (parent, number of nodes, index, edges, reorder, result)
int create_graph(const Invocation& call) {
  const std::vector<std::int64_t> index = numbers_at(call, 2, call.integer(1));
  return derive(call, std::array{SharedArgument{"index", index},
                                 SharedArgument{"edges", numbers_at(call, 3, index.empty() ? 0 : index.back())}});
}

// (parent, ..., result, request). The result may not be asked anything yet, but it is like its parent.
int duplicate_later(const Invocation& call) {
  Communicator* parent = call.communicator(0);
  if (parent == nullptr) return call.forward();
  const int result = run_on(call, parent);
  if (result == kSuccess)
    bind(*call.session, call.session->abi.handle_at(call.arguments[call.arity - 2]), derive_like(*parent, "Comm_idup"));
  return result;
}

// (parent, group, tag, result). Only the members call it, so it is the new communicator's first collective.
int create_from_group(const Invocation& call) {
  Session& session = *call.session;
  const Communicator* parent = call.communicator(0);
  if (parent == nullptr) return call.forward();
  Communicator planned{.members = world_ranks_of(session, call.arguments[1])};
  const auto own_place = std::ranges::find(planned.members, session.world_rank);
  if (own_place == planned.members.end()) return call.forward();
  planned.rank = planned.own_index = static_cast<int>(own_place - planned.members.begin());
  planned.peers = static_cast<int>(planned.members.size());
  const std::uint64_t key = mix_members(mix(~parent->key, call.integer(2)), planned.members);
  const std::uint64_t ordinal = count_parentless(session, key);
  auto created = define(std::move(planned), mix(key, ordinal), name_for(traits(call.op).mpi_name, ordinal));
  if (!created) return call.forward();
  const int result = run_on(call, created.get());
  if (result == kSuccess) bind(session, session.abi.handle_at(call.last()), std::move(created));
  return result;
}

// (local communicator, local leader, peer communicator, remote leader, tag, result)
int create_intercommunicator(const Invocation& call) {
  Communicator* local = call.communicator(0);
  const auto bridge = define_bridge(call, local);
  if (!bridge) return adopt_parentless(call, run_on(call, local), call.last());
  const auto enter = [&](const Communicator& on) {
    return the_recorder.call({.op = call.op, .group = on.group, .site = call.site(), .flags = call_flags::kBlocking});
  };
  const std::array ids{enter(*local), enter(*bridge)};
  the_recorder.wait(ids, WaitMode::kAll, call.site());
  const int result = call.forward();
  for (const CallId id : ids) record_result(id, result);
  the_recorder.resume(result != kSuccess);
  the_recorder.leave_group(bridge->group, call.site());
  return adopt_parentless(call, result, call.last());
}

// (..., local communicator, result)
int connect(const Invocation& call) {
  return adopt_parentless(call, run_on(call, call.communicator(call.arity - 2)), call.last());
}

// (..., result)
int create_without_parent(const Invocation& call) { return adopt_parentless(call, call.forward(), call.last()); }

// (..., communicator, result, errors). The children are another world, so the result is not followed.
int spawn(const Invocation& call) { return run_on(call, call.communicator(call.arity - 3)); }

int free_communicator(const Invocation& call) {
  Session& session = *call.session;
  const Word handle = call.arguments[0] != 0 ? session.abi.handle_at(call.arguments[0]) : 0;
  const Communicator* communicator = session.communicators.find(handle);
  if (communicator == nullptr || handle == session.abi.world || handle == session.abi.self) return call.forward();
  // Persistent requests keep a communicator in use after it is freed.
  const auto groups = communicator->has_persistent_requests
                          ? std::array<GroupId, 2>{}
                          : std::array{communicator->group, communicator->neighborhood};
  const auto leave = [&] {
    // Another thread may already have been given the handle anew.
    const auto is_same = [&](const Communicator* current) { return current == communicator; };
    const std::unique_ptr<Communicator> freed(session.communicators.take_if(handle, is_same));
    the_recorder.interrupt_echoes();
    for (const GroupId group : groups) the_recorder.leave_group(group, call.site());
  };
  // MPI_Comm_disconnect waits for the peers. MPI_Comm_free does not, and its callbacks may still use the communicator.
  const bool may_block = std::string_view(call.name).ends_with("disconnect");
  if (may_block) leave();
  const int result = call.forward();
  if (!may_block && result == kSuccess) leave();
  return result;
}

}  // namespace oddrank::mpi
