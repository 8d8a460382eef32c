#include "comm/nccl/entry_points.h"

#include <cstdlib>
#include <utility>

#include "comm/nccl/handlers.h"
#include "cuda/streams/stream_order.h"
#include "tracer/base/environment.h"
#include "tracer/hooking/hook_pool.h"

namespace oddrank::nccl {
namespace {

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

struct EntryPoint {
  const char* name;
  Result (*handler)(const Invocation&);
  Result (*forwarder)(const Invocation&);
};

constexpr std::array kEntryPoints{
#define HOOK(name, handler, count) EntryPoint{#name, handler, forward_words<count>},
#define TRANSFER(name, op, count_at) HOOK(name, (read_transfer<Op::op, count_at>), 9)
#define WITH_ID(name) EntryPoint{#name, init_rank, forward_with_id},
#include "comm/nccl/entry_points.def"
#undef HOOK
#undef TRANSFER
#undef WITH_ID
};

bool is_traced() {
  static const bool has_folder = std::getenv(settings::kLogFolder) != nullptr;
  return has_folder;
}

[[gnu::noinline]] Result dispatch(Binding& binding, const void* return_address, const Word* words, const UniqueId* id) {
  const EntryPoint& entry = kEntryPoints[binding.entry];
  const Invocation call{words, entry.forwarder, binding.target(), return_address, id};
  if (call.function == nullptr) return kInvalidUsage;
  // Another tool's wrapper may lie between this hook and NCCL, and call it in turn.
  if (device::is_within_hook || !is_traced()) return call.forward();
  const device::HookScope scope;
  return entry.handler(call);
}

// Every argument but the id fits a register. Words that a caller has not passed are read, and never used.
Result take_words(Binding& binding, const void* return_address, Word a, Word b, Word c, Word d, Word e, Word f, Word g,
                  Word h, Word i, Word j, Word k) {
  const std::array<Word, Invocation::kMaxArguments> words{a, b, c, d, e, f, g, h, i, j, k};
  return dispatch(binding, return_address, words.data(), nullptr);
}

Result take_id(Binding& binding, const void* return_address, Word a, Word b, UniqueId id, Word c, Word d) {
  const std::array words{a, b, c, d};
  return dispatch(binding, return_address, words.data(), &id);
}

}  // namespace

bool wraps(const char* name) { return name[0] == 'n' && index_in(kEntryPoints, name) < kEntryPoints.size(); }

void* hook_for(const Import& import) {
  const std::size_t entry = index_in(kEntryPoints, import.name);
  void* hook = kEntryPoints[entry].forwarder == forward_with_id ? HookPool<take_id, 32>::hook_for(entry, import)
                                                                : HookPool<take_words, 384>::hook_for(entry, import);
  if (hook == nullptr) the_recorder.explain_gap("NCCL is not recorded in full: too many binaries in a process call it");
  return hook;
}

}  // namespace oddrank::nccl
