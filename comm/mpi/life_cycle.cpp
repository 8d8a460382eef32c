#include <unistd.h>

#include <cstdlib>
#include <numeric>

#include "comm/mpi/handlers.h"
#include "tracer/base/launcher_variables.h"
#include "tracer/hooking/imports.h"

namespace oddrank::mpi {
namespace {

void define_life_cycle(Session& session) {
  std::vector<int> members(static_cast<std::size_t>(session.world_size));
  std::iota(members.begin(), members.end(), 0);
  session.life_cycle = the_recorder.define_group(
      {.key = mix(0, "MPI life cycle"), .api = Api::kMpi, .members = members, .name = "MPI_COMM_WORLD"});
}

CallId record_entry(const Invocation& call, const Session& session) {
  return the_recorder.call(
      {.op = Op::kInit, .group = session.life_cycle, .site = call.site(), .flags = call_flags::kBlocking});
}

// The launcher's variables name the rank early, so that waiting in MPI_Init for a slow rank is seen.
CallId record_early_entry(const Invocation& call, Session& session) {
  const char* rank = mpi_rank_variable();
  const char* size = mpi_size_variable();
  if (rank == nullptr || size == nullptr) return 0;
  session.world_rank = std::atoi(rank);
  session.world_size = std::atoi(size);
  if (session.world_size == 1 || !the_recorder.join({session.world_rank, session.world_size, mpi_job_name(), 0}))
    return 0;
  define_life_cycle(session);
  return record_entry(call, session);
}

SiteId finalize_site = 0;
CallId finalize_entry = 0;

void enter_finalize() {
  Session* session = active_session.exchange(nullptr);
  if (session == nullptr) return;
  finalize_entry = the_recorder.call(
      {.op = Op::kFinalize, .group = session->life_cycle, .site = finalize_site, .flags = call_flags::kBlocking});
  library<"PMPI_Group_free">(&session->world_group);
}

int copy_nothing(Word /*communicator*/, int /*key*/, void* /*state*/, void* /*value*/, void* /*copy*/, int* is_copied) {
  *is_copied = 0;
  return kSuccess;
}

int end_clean_up(Word /*communicator*/, int /*key*/, void* /*value*/, void* /*state*/) {
  enter_finalize();
  return kSuccess;
}

// MPI_Finalize begins with the callbacks of MPI_COMM_SELF's attributes, newest first, and they may communicate. So the
// rank has left only when the oldest attribute is deleted, which is this one.
void watch_clean_up(const Session& session) {
  int key = 0;
  library<"PMPI_Comm_create_keyval">(&copy_nothing, &end_clean_up, &key, Word{0});
  library<"PMPI_Comm_set_attr">(session.abi.self, key, Word{0});
  library<"PMPI_Comm_free_keyval">(&key);
}

}  // namespace

int init(const Invocation& call) {
  if (call.session != nullptr) return call.forward();
  const std::optional<Abi> abi = Abi::detect();
  if (!abi) {
    the_recorder.explain_gap("MPI is not recorded: the library is neither Open MPI nor MPICH");
    return call.forward();
  }
  std::unique_ptr<Session> session(new Session{.abi = *abi});
  CallId entry = record_early_entry(call, *session);
  const int result = call.forward();
  record_result(entry, result);
  if (result != kSuccess) return result;

  session->abi.find_handles();
  const std::pair expected(session->world_rank, session->world_size);
  library<"PMPI_Comm_rank">(session->abi.world, &session->world_rank);
  library<"PMPI_Comm_size">(session->abi.world, &session->world_size);
  constexpr int kThreadMultiple = 3;
  int thread_level = 0;
  library<"PMPI_Query_thread">(&thread_level);
  are_calls_concurrent = thread_level == kThreadMultiple;
  // A library may start MPI only to ask whether mpirun has started the process. Such a world has nobody to talk to.
  const bool is_singleton = session->world_size == 1;
  if (is_singleton && the_recorder.world_size() > 1) return result;
  const std::uint32_t flags = identity_flags::kJoined | (are_calls_concurrent ? identity_flags::kThreaded : 0) |
                              (is_singleton ? identity_flags::kSingleton : 0);
  if (!the_recorder.join({session->world_rank, session->world_size, mpi_job_name(), flags})) {
    the_recorder.note(NoteKind::kHiddenCalls, "MPI, in which ranks have other numbers, was not recorded");
    return result;
  }
  if (entry == 0 || expected != std::pair(session->world_rank, session->world_size)) {
    define_life_cycle(*session);
    entry = record_entry(call, *session);
    record_result(entry, result);
  }
  the_recorder.watch_signals();
  redirect_imports(find_optional_hook);
  library<"PMPI_Comm_group">(session->abi.world, &session->world_group);
  adopt_communicator(*session, session->abi.world, mix(0, "MPI_COMM_WORLD"), "MPI_COMM_WORLD");
  adopt_communicator(*session, session->abi.self, mix(0, "MPI_COMM_SELF"), "MPI_COMM_SELF");
  watch_clean_up(*session);
  active_session.store(session.release(), std::memory_order_release);
  return result;
}

int finalize(const Invocation& call) {
  finalize_site = call.site();
  call.session->shared_requests.finalize();
  const int result = call.forward();
  record_result(finalize_entry, result);
  active_session.store(nullptr);
  return result;
}

int set_error_handler(const Invocation& call) {
  call.session->may_survive_refusal = true;
  the_recorder.interrupt_echoes();
  return call.forward();
}

int note_unmodelled(const Invocation& call) {
  const std::string_view name = call.name;
  the_recorder.note(NoteKind::kRemark, std::string(name.substr(name.find("MPI_"))) +
                                           " is not modelled: a rank that waits because of it counts as busy");
  return call.forward();
}

int abort_job(const Invocation& call) {
  the_recorder.record_ending(LifeStage::kAbort, call.integer(1));
  return call.forward();
}

}  // namespace oddrank::mpi
