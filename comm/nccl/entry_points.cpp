// The hooks: one set that the dynamic linker binds to, and more for copies of NCCL that are reached with dlsym.
#include "comm/nccl/entry_points.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "comm/nccl/handlers.h"
#include "tracer/device/stream_order.h"
#include "tracer/recorder/settings.h"
#include "tracer/recorder/symbols.h"

namespace oddrank::nccl {
namespace {

enum Entry : std::size_t {
#define WITH_ID(name) kEntry_##name,
#define HOOK(name, ...) WITH_ID(name)
#define TRANSFER(name, ...) WITH_ID(name)
#include "comm/nccl/entry_points.def"
#undef WITH_ID
  kEntries
};

constexpr std::array<const char*, kEntries> kNames{
#define WITH_ID(name) #name,
#include "comm/nccl/entry_points.def"
#undef WITH_ID
#undef HOOK
#undef TRANSFER
};

constexpr std::size_t kLinkedCopy = 0;
constexpr std::size_t kCopies = 4;

std::array<std::array<std::atomic<void*>, kEntries>, kCopies> originals{};

[[gnu::noinline]] void* link(Entry entry, const void* caller) {
  void* function = find_definition_for(caller, kNames[entry], "libnccl");
  originals[kLinkedCopy][entry].store(function, std::memory_order_release);
  return function;
}

bool is_traced() {
  static const bool has_folder = std::getenv(settings::kLogFolder) != nullptr;
  return has_folder;
}

[[gnu::always_inline]] inline Result dispatch(std::size_t copy, Entry entry, Invocation call,
                                              Result (*handler)(const Invocation&)) {
  call.function = originals[copy][entry].load(std::memory_order_acquire);
  if (call.function == nullptr) [[unlikely]] {
    call.function = link(entry, call.return_address);
    if (call.function == nullptr) return kInvalidUsage;
  }
  // NCCL calls some of its own entry points.
  if (device::is_within_hook || !is_traced()) return call.forward();
  const device::HookScope scope;
  return handler(call);
}

template <std::size_t kIndex>
using Argument = Word;

template <std::size_t... kIndices>
Result forward_words(const Invocation& call, std::index_sequence<kIndices...> /*all*/) {
  return reinterpret_cast<Result (*)(Argument<kIndices>...)>(call.function)(call.arguments[kIndices]...);
}

template <std::size_t kCount>
Result forward_words(const Invocation& call) {
  return forward_words(call, std::make_index_sequence<kCount>());
}

Result forward_with_id(const Invocation& call) {
  const Word* words = call.arguments;
  return reinterpret_cast<Result (*)(Word, Word, UniqueId, Word, Word)>(call.function)(words[0], words[1], *call.id,
                                                                                       words[2], words[3]);
}

template <Op kOp, std::size_t kCountAt>
Result read_transfer(const Invocation& call) {
  constexpr std::size_t kPeerAt = kCountAt + (reduces(kOp) ? 3 : 2);
  constexpr std::size_t kCommunicatorAt = kPeerAt + (names_peer(kOp) ? 1 : 0);
  const auto reduction = static_cast<unsigned>(call.arguments[kCountAt + 2]);
  return transfer(call, {.op = kOp,
                         .count = call.arguments[kCountAt],
                         .type = static_cast<unsigned>(call.arguments[kCountAt + 1]),
                         .reduction = !reduces(kOp)                    ? Reduction::kNone
                                      : reduction < kReductions.size() ? kReductions[reduction]
                                                                       : Reduction::kPremultipliedSum,
                         .peer = names_peer(kOp) ? call.integer(kPeerAt) : kNoPeer,
                         .communicator = call.pointer(kCommunicatorAt),
                         .stream = call.pointer(kCommunicatorAt + 1)});
}

// Every argument but the id fits a register. Words that a caller has not passed are read, and never used.
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k
#define WORDS_BODY(copy, name, handler, count)                                                                       \
  {                                                                                                                  \
    const std::array<Word, Invocation::kMaxArguments> words{a, b, c, d, e, f, g, h, i, j, k};                        \
    return dispatch(copy, kEntry_##name, {words.data(), forward_words<count>, nullptr, __builtin_return_address(0)}, \
                    handler);                                                                                        \
  }
#define ID_WORDS Word a, Word b, UniqueId id, Word c, Word d
#define ID_BODY(copy, name)                                                                                          \
  {                                                                                                                  \
    const std::array words{a, b, c, d};                                                                              \
    return dispatch(copy, kEntry_##name, {words.data(), forward_with_id, nullptr, __builtin_return_address(0), &id}, \
                    init_rank);                                                                                      \
  }
#define TRANSFER(name, op, count_at) HOOK(name, (read_transfer<Op::op, count_at>), 9)

template <std::size_t kCopy>
struct Hooks {
#define HOOK(name, handler, count) static Result name(WORDS) WORDS_BODY(kCopy, name, handler, count)
#define WITH_ID(name) static Result name(ID_WORDS) ID_BODY(kCopy, name)
#include "comm/nccl/entry_points.def"
#undef HOOK
#undef WITH_ID

  static void* at(std::size_t entry) {
    const std::array<void*, kEntries> all{
#define WITH_ID(name) reinterpret_cast<void*>(&name),  // NOLINT(bugprone-macro-parentheses)
#define HOOK(name, ...) WITH_ID(name)
#include "comm/nccl/entry_points.def"
#undef HOOK
#undef WITH_ID
    };
    return all[entry];
  }
};

}  // namespace

void* substitute_function(std::string_view name, void* function) {
  const auto entry = static_cast<std::size_t>(std::ranges::find(kNames, name) - kNames.begin());
  if (entry == kEntries) return function;
  constexpr std::array kHooks{Hooks<1>::at, Hooks<2>::at, Hooks<3>::at};
  static_assert(kHooks.size() + 1 == kCopies);
  for (std::size_t copy = 1; copy < kCopies; ++copy) {
    void* known = nullptr;
    if (originals[copy][entry].compare_exchange_strong(known, function) || known == function)
      return kHooks[copy - 1](entry);
  }
  the_recorder.explain_gap("NCCL is not recorded in full: a process has opened more than three copies of it");
  return function;
}

extern "C" {
#define HOOK(name, handler, count) \
  [[gnu::visibility("default")]] Result name(WORDS) WORDS_BODY(kLinkedCopy, name, handler, count)
#define WITH_ID(name) [[gnu::visibility("default")]] Result name(ID_WORDS) ID_BODY(kLinkedCopy, name)
#include "comm/nccl/entry_points.def"
#undef HOOK
#undef WITH_ID
#undef TRANSFER
}

}  // namespace oddrank::nccl
