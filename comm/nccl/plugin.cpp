#include "comm/nccl/plugin.h"

#include <dlfcn.h>

#include <string>

#include "comm/nccl/communicators.h"
#include "comm/nccl/plugin_abi.h"
#include "tracer/recorder/symbols.h"

namespace oddrank::nccl {

__thread PluginCall* plugin_call __attribute__((tls_model("initial-exec"))) = nullptr;

namespace {

// NCCL turns a call into tasks, and runs each task on several channels. The call is over when all have been.
struct Progress {
  std::atomic<Ticket> ticket;
  std::atomic<CallId> call;
  std::atomic<std::int32_t> open_parts;
  std::atomic<bool> has_started;
};

// A ring, because NCCL does not say when it has finished with a handle. A device's queue is far shorter.
std::array<Progress, 1U << 15> ring;
std::atomic<Ticket> last_ticket{0};

// A handle is a ticket, and in its lowest bit whether it stands for a channel.
void* handle_of(Ticket ticket, bool is_channel) { return reinterpret_cast<void*>(ticket << 1 | (is_channel ? 1 : 0)); }
Ticket ticket_of(void* handle) { return reinterpret_cast<Ticket>(handle) >> 1; }

Progress* progress_of(Ticket ticket) {
  Progress& progress = ring[ticket % ring.size()];
  return ticket != 0 && progress.ticket.load(std::memory_order_acquire) == ticket ? &progress : nullptr;
}

void* begin_call(bool is_captured) {
  PluginCall* call = plugin_call;
  if (call == nullptr) return nullptr;
  call->was_seen = true;
  call->is_captured = is_captured;
  // A graph's kernels run many times.
  if (is_captured) return nullptr;
  if (Progress* known = progress_of(call->ticket)) {
    ++known->open_parts;
  } else {
    call->ticket = last_ticket.fetch_add(1, std::memory_order_relaxed) + 1;
    Progress& progress = ring[call->ticket % ring.size()];
    progress.call.store(call->id, std::memory_order_relaxed);
    progress.open_parts.store(1, std::memory_order_relaxed);
    progress.has_started.store(false, std::memory_order_relaxed);
    progress.ticket.store(call->ticket, std::memory_order_release);
  }
  return handle_of(call->ticket, false);
}

// A task stands for itself until it is replaced by its channels.
void add_parts(Progress& progress, int parts) {
  if (parts != 0 && progress.open_parts.fetch_add(parts) + parts == 0) {
    the_recorder.done(progress.call, progress.has_started ? Outcome::kCompleted : Outcome::kDetached);
  }
}

Result start_event(void* /*context*/, void** handle, profiler::Event* event) {
  *handle = nullptr;
  if (event->type == profiler::kCollectiveCall || event->type == profiler::kMessageCall) {
    *handle = begin_call(event->type == profiler::kCollectiveCall ? event->collective_call.is_captured
                                                                  : event->message_call.is_captured);
    return kSuccess;
  }
  const bool is_channel = event->type == profiler::kKernelChannel;
  const bool is_task = event->type == profiler::kCollective || event->type == profiler::kMessage;
  Progress* progress = is_channel || is_task ? progress_of(ticket_of(event->parent)) : nullptr;
  if (progress == nullptr) return kSuccess;
  if (is_channel) {
    if (!progress->has_started.exchange(true)) the_recorder.done(progress->call, Outcome::kStarted);
  } else if (event->type == profiler::kCollective) {
    add_parts(*progress, event->collective.channels - 1);
  } else if (event->message.peer != event->rank) {
    add_parts(*progress, event->message.channels - 1);
  } else {
    add_parts(*progress, -1);  // No channel reports on a message to oneself.
    return kSuccess;
  }
  *handle = handle_of(ticket_of(event->parent), is_channel);
  return kSuccess;
}

Result stop_event(void* handle) {
  const bool is_channel = (reinterpret_cast<Ticket>(handle) & 1) != 0;
  if (Progress* progress = is_channel ? progress_of(ticket_of(handle)) : nullptr) add_parts(*progress, -1);
  return kSuccess;
}

Result init(void** context, std::uint64_t /*id*/, int* mask, const char* /*name*/, int /*nodes*/, int /*size*/,
            int /*rank*/, void* /*log*/) {
  *context = nullptr;
  // NCCL loads the plugin itself, also where the hooks are bypassed.
  if (!are_hooks_in_use())
    the_recorder.note_when_joined(
        "NCCL's own calls were not recorded, because it is linked statically or loaded with RTLD_DEEPBIND");
  *mask = are_hooks_in_use() ? static_cast<int>(profiler::kKernelChannel) : 0;
  ++plugin_users;
  return kSuccess;
}

Result finalize(void* /*context*/) {
  --plugin_users;
  return kSuccess;
}

}  // namespace

void name_call(Ticket ticket, CallId call) {
  if (Progress* progress = progress_of(ticket)) progress->call = call;
}

void* find_displaced_plugin() {
  if (void* by_default_name = dlopen("libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL)) return by_default_name;
  // NCCL's last resort is the network plugin, which it has loaded by now.
  constexpr int kNewestVersion = 9;
  for (int version = kNewestVersion; version > 0; --version) {
    Dl_info binary{};
    const void* plugin = find_next_definition(("ncclProfiler_v" + std::to_string(version)).c_str(), "libnccl-");
    if (plugin != nullptr && dladdr(plugin, &binary) != 0) return dlopen(binary.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }
  return nullptr;
}

extern "C" {
[[gnu::visibility("default")]] profiler::Plugin ncclProfiler_v5{
    "oddrank", init, start_event, stop_event, [](void*, int, void*) { return kSuccess; }, finalize};
}

}  // namespace oddrank::nccl
