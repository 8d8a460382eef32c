// Keeps track of the process's NCCL communicators. They are identified with no communication: by the unique id, or by
// the parent and the position among its children.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "comm/nccl/invocation.h"
#include "comm/nccl/pending_launch.h"

namespace oddrank::nccl {

// A communicator is never freed, since one thread may abort it while another is using it.
struct Communicator {
  std::uint64_t key = 0;
  std::uint64_t alias = 0;
  std::string name;
  int size = 0;  // 0 until a split has been carried out
  int index = 0;
  int device = kUnknownDevice;
  bool may_define_world = false;

  std::atomic<Handle> handle{nullptr};
  std::atomic<bool> keeps_events{false};
  GroupId group = 0;
  std::array<TypeId, kTypes.size()> types{};
  // The call that a non-blocking communicator is still working on.
  std::atomic<CallId> unfinished{0};
  Communicator* unfinished_child = nullptr;
  std::map<std::uint64_t, std::uint32_t> children;  // how many of each kind it has had
  std::uint64_t growth_id = 0;
  PendingLaunch pending_launch;
};

// Makes the process a rank if need be, and writes the communicator to its log.
void introduce(const Invocation& call, Communicator& communicator);
// Stops following a communicator that is gone, or whose creation has failed.
void retire(Communicator& communicator);
// Whether the communicator has yet to finish the last thing that it was asked to do.
bool is_in_progress(const Invocation& call, const Communicator& communicator);

// NCCL writes the handle to `slot`, now or when the creation is done. A failed creation leaves it null.
void expect_handle(Handle* slot, Communicator& communicator);
void stop_expecting(const Communicator& communicator);
// Binds the communicator to its handle, if NCCL has written the handle by now.
void collect_handle(const Invocation& call, const Communicator& communicator);

// Null for a handle whose creation was not recorded.
Communicator* find_communicator(const Invocation& call, Handle handle);
void forget_handle(Handle handle);

}  // namespace oddrank::nccl
