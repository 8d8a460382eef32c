// The exported MPI_ and PMPI_ functions. The rules in tracer/recorder/recorder.h apply.
//
// PMPI_ is exported too because Open MPI's Fortran bindings, and other people's tools, call it directly.
// Each name forwards to its own next definition, so such tools keep working.
#include <algorithm>
#include <atomic>
#include <utility>

#include "comm/mpi/entry_points.h"

#include "comm/mpi/call_key.h"
#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

template <std::size_t... kIndex>
int forward_words(void* function, [[maybe_unused]] const Word* arguments) {
  return reinterpret_cast<int (*)(decltype(Word{kIndex})...)>(function)(arguments[kIndex]...);
}

template <std::size_t... kIndex>
constexpr Invocation::Forward forwarder(std::index_sequence<kIndex...> /*indices*/) {
  return forward_words<kIndex...>;
}

struct EntryPoint {
  const char* name;
  Handler handler;
  std::size_t arity;
  Invocation::Forward forward_with;
  Op op;
  Form form;
  bool has_large_counts;
  std::atomic<void*> next{nullptr};
};

// The hook that this thread is in. Calls beneath it are the library's own, a tool's, or a callback's.
struct OpenHook {
  const Word* arguments;
  const EntryPoint* entry;
};
__thread OpenHook open_hook __attribute__((tls_model("initial-exec"))) = {};

// An error handler may throw past a hook and leave open_hook stale. So a call counts as nested only if it lies this
// much deeper in the stack.
constexpr Word kLeastNesting = 256;

// Clean-up callbacks and error handlers are the program's code, and their calls count like any other.
[[gnu::noinline]] bool is_from_callback(const EntryPoint& entry, const EntryPoint& outer) {
  if (outer.handler == finalize || outer.handler == free_communicator) return entry.handler != outer.handler;
  // The libraries call themselves by MPI_ names only for files. A tool between the two names of a function may do so.
  if (entry.name[0] != 'M' || outer.handler == init || outer.op >= Op::kFileOpen) return false;
  return outer.name[0] == 'P' || outer.next == find_next_definition(("P" + std::string(outer.name)).c_str());
}

[[gnu::noinline]] int enter(EntryPoint& entry, Word* arguments, const void* return_address,
                            const Echo::Key* key = nullptr) {
  void* next = entry.next.load(std::memory_order_relaxed);
  if (next == nullptr) [[unlikely]] {
    next = find_next_definition(entry.name);
    // A program that looks for MPI by name finds these hooks even when there is no library.
    constexpr int kOtherError = 16;
    if (next == nullptr) return kOtherError;
    entry.next.store(next, std::memory_order_relaxed);
  }
  const bool is_nested =
      open_hook.arguments != nullptr && word_of(arguments) + kLeastNesting < word_of(open_hook.arguments);
  const Invocation call{arguments,          entry.arity,
                        entry.forward_with, next,
                        return_address,     active_session.load(std::memory_order_acquire),
                        entry.name,         entry.op,
                        entry.form,         entry.has_large_counts,
                        is_nested,          key};
  if (call.session == nullptr ? is_nested || entry.handler != init : !the_recorder.is_recording()) {
    return call.forward();
  }
  if (is_nested && !is_from_callback(entry, *open_hook.entry)) {
    // Whoever calls it, a free must be seen, since handles are reused.
    const bool must_be_seen =
        entry.handler == free_communicator || entry.handler == free_datatype || entry.handler == abort_job;
    return must_be_seen ? entry.handler(call) : call.forward();
  }
  if (!is_nested && open_hook.arguments != nullptr) [[unlikely]] {
    the_recorder.resume(true);
  }
  const OpenHook outer = is_nested ? open_hook : OpenHook{};
  open_hook = {arguments, &entry};
  const int result = entry.handler(call);
  open_hook = outer;
  return result;
}

template <Op kOp, std::size_t kArity>
[[gnu::noinline]] int enter_with_key(EntryPoint& entry, Word* arguments, const void* return_address) {
  const Session* session = active_session.load(std::memory_order_acquire);
  const LogWriter* log = the_recorder.log();
  // A call within another must leave the Echo alone, since the outer one may be using it.
  if (session == nullptr || log == nullptr || log->calls_in_turn() == 0 || open_hook.arguments != nullptr)
    return enter(entry, arguments, return_address);
  const Echo::Key key = RawCall<kOp, kArity>{&entry, arguments, return_address, *session, this_thread()}.key();
  return enter(entry, arguments, return_address, &key);
}

template <Op kOp, std::size_t kArity>
[[gnu::noinline]] int enter_or_echo(EntryPoint& entry, Word* arguments, const void* return_address) {
  ThreadState* thread = thread_state;
  const Session* session = active_session.load(std::memory_order_acquire);
  const Echo::Call* expected = thread != nullptr && session != nullptr && open_hook.arguments == nullptr
                                   ? thread->echo.expected_in(the_recorder.log())
                                   : nullptr;
  const bool is_expected =
      expected != nullptr &&
      RawCall<kOp, kArity>{&entry, arguments, return_address, *session, *thread}.repeats(*expected);
  const CallId id = is_expected ? thread->echo.begin_call(*expected, thread->before_provisional) : 0;
  if (id == 0) return enter_with_key<kOp, kArity>(entry, arguments, return_address);
  open_hook = {arguments, &entry};
  // Without this room, a tool's call of the PMPI_ function would not lie deep enough to count as nested.
  std::array<std::byte, kLeastNesting> room;
  asm volatile("" : : "r"(room.data()));
  const int result =
      forwarder(std::make_index_sequence<kArity>())(entry.next.load(std::memory_order_relaxed), arguments);
  if (result != kSuccess || !thread->echo.end_call(*expected)) [[unlikely]] {
    thread->provisional = expected->spec;
    record_end(id, expected->spec, result);
  }
  open_hook = {};
  return result;
}

template <Op kOp, Form kForm, std::size_t kArity>
[[gnu::always_inline]] inline int enter_as(EntryPoint& entry, Word* arguments, const void* return_address) {
  if constexpr (loose_arguments(kOp, kForm, kArity).has_value()) {
    return enter_or_echo<kOp, kArity>(entry, arguments, return_address);
  } else {
    return enter(entry, arguments, return_address);
  }
}

}  // namespace

#define ARGUMENTS_0(F)
#define ARGUMENTS_1(F) F(0)
#define ARGUMENTS_2(F) ARGUMENTS_1(F), F(1)
#define ARGUMENTS_3(F) ARGUMENTS_2(F), F(2)
#define ARGUMENTS_4(F) ARGUMENTS_3(F), F(3)
#define ARGUMENTS_5(F) ARGUMENTS_4(F), F(4)
#define ARGUMENTS_6(F) ARGUMENTS_5(F), F(5)
#define ARGUMENTS_7(F) ARGUMENTS_6(F), F(6)
#define ARGUMENTS_8(F) ARGUMENTS_7(F), F(7)
#define ARGUMENTS_9(F) ARGUMENTS_8(F), F(8)
#define ARGUMENTS_10(F) ARGUMENTS_9(F), F(9)
#define ARGUMENTS_11(F) ARGUMENTS_10(F), F(10)
#define ARGUMENTS_12(F) ARGUMENTS_11(F), F(11)
#define PARAMETER(index) Word argument##index
#define ARGUMENT(index) argument##index

#define DEFINE(function, symbol, is_large, arity, handler, op, form)                                             \
  int function(ARGUMENTS_##arity(PARAMETER)) {                                                                   \
    static constinit EntryPoint entry{symbol, handler,    arity,   forwarder(std::make_index_sequence<arity>()), \
                                      Op::op, Form::form, is_large};                                             \
    std::array<Word, (arity) + 1> arguments{ARGUMENTS_##arity(ARGUMENT)};                                        \
    return enter_as<Op::op, Form::form, arity>(entry, arguments.data(), __builtin_return_address(0));            \
  }
#define PLAIN_HOOK(...) HOOK(__VA_ARGS__, kInit, kBlocking)
#define HOOK_WITH_LARGE(name, ...) HOOK(name, __VA_ARGS__) OPTIONAL(name##_c, true, __VA_ARGS__)
#define NEW_HOOK(name, ...) OPTIONAL(name, false, __VA_ARGS__)
#define NEW_HOOK_WITH_LARGE(name, ...) NEW_HOOK(name, __VA_ARGS__) OPTIONAL(name##_c, true, __VA_ARGS__)

// The definitions. MPI 4's functions are not exported, because programs such as mpi4py take a symbol's
// presence to mean that the library has the function. Their importers are redirected instead.
#define EXPORTED extern "C" [[gnu::visibility("default")]]
#define HOOK(name, ...)                                         \
  EXPORTED DEFINE(MPI_##name, "MPI_" #name, false, __VA_ARGS__) \
  EXPORTED DEFINE(PMPI_##name, "PMPI_" #name, false, __VA_ARGS__)
#define OPTIONAL(name, ...) \
  static DEFINE(hook_##name, "MPI_" #name, __VA_ARGS__) static DEFINE(profiling_hook_##name, "PMPI_" #name, __VA_ARGS__)
#include "comm/mpi/entry_points.def"
#undef HOOK
#undef OPTIONAL

bool wraps(const char* name) { return (name[0] == 'M' || name[0] == 'P') && find_optional_hook(name) != nullptr; }

// MPI_Init itself redirects the binaries that were loaded before it.
void* hook_for(const Import& import) {
  const bool is_bound = import.slot != nullptr && *import.slot != nullptr;
  return is_bound && active_session.load() != nullptr ? find_optional_hook(import.name) : nullptr;
}

void* find_optional_hook(std::string_view name) {
  const bool is_profiling = name.starts_with("PMPI_");
  if (!is_profiling && !name.starts_with("MPI_")) return nullptr;
  struct Entry {
    std::string_view name;
    void* hook;
    void* profiling_hook;
  };
#define HOOK(...)
#define OPTIONAL(name, ...) \
  {#name, reinterpret_cast<void*>(hook_##name), reinterpret_cast<void*>(profiling_hook_##name)},
  static const std::initializer_list<Entry> entries{
#include "comm/mpi/entry_points.def"
  };
  const auto* found = std::ranges::find(entries, name.substr(name.find('_') + 1), &Entry::name);
  return found == entries.end() ? nullptr : is_profiling ? found->profiling_hook : found->hook;
}

}  // namespace oddrank::mpi
