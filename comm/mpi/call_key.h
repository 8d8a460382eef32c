// Says when a blocking call must give the same record as an earlier one, so that it can be echoed.
#pragma once

#include <optional>

#include <bit>
#include "comm/mpi/invocation.h"

namespace oddrank::mpi {

// Arguments as bits, from the lowest for the first. All others must be equal.
struct LooseArguments {
  unsigned ignored = 0;
  unsigned may_be_in_place = 0;
};

// Nothing for a function whose record depends on what its arguments point to.
constexpr std::optional<LooseArguments> loose_arguments(Op op, Form form, std::size_t arity) {
  constexpr std::size_t kArityOfSend = 6;
  if (form != Form::kBlocking) return std::nullopt;
  switch (op) {
    case Op::kBarrier: return LooseArguments{};
    case Op::kBroadcast: return LooseArguments{.ignored = 0b1};
    case Op::kReduce:
    case Op::kAllReduce:
    case Op::kScan:
    case Op::kExclusiveScan:
    case Op::kReduceScatter: return LooseArguments{.ignored = 0b11};
    case Op::kGather:
    case Op::kScatter:
    case Op::kAllGather:
    case Op::kAllToAll: return LooseArguments{.may_be_in_place = 0b1001};
    case Op::kSend:
    case Op::kSynchronousSend:
    case Op::kBufferedSend:
    case Op::kReadySend:
      // MPI_Sendrecv is listed as a send too.
      return arity == kArityOfSend ? std::optional(LooseArguments{.ignored = 0b1}) : std::nullopt;
    case Op::kReceive: return LooseArguments{.ignored = 0b1000001};
    default: return std::nullopt;
  }
}

// A call as it arrives, before any of its handles has been looked up.
template <Op kOp, std::size_t kArity>
struct RawCall {
  [[nodiscard]] Echo::Key key() const {
    Echo::Key key{};
    for_each_word([&](std::size_t index, std::uint64_t word) { key[index] = word; });
    return key;
  }

  [[nodiscard, gnu::always_inline]] bool repeats(const Echo::Call& earlier) const {
    std::uint64_t difference = 0;
    for_each_word([&](std::size_t index, std::uint64_t word) { difference |= earlier.key[index] ^ word; });
    return difference == 0 && are_on_stack(earlier.frames);
  }

  const void* function;
  const Word* arguments;
  const void* return_address;
  const Session& session;
  const ThreadState& thread;

 private:
  template <class Visitor>
  [[gnu::always_inline]] void for_each_word(Visitor visit) const {
    constexpr LooseArguments kLoose = *loose_arguments(kOp, Form::kBlocking, kArity);
    const auto position = std::bit_cast<std::array<std::uint64_t, 2>>(thread.position);
    const std::array<std::uint64_t, 6> circumstances{
        word_of(function),  word_of(return_address),
        word_of(arguments), position[0],
        position[1],        the_recorder.step().load(std::memory_order_relaxed)};
    static_assert(circumstances.size() + kArity <= Echo::Key().size());
#pragma GCC unroll 8
    for (std::size_t index = 0; index < circumstances.size(); ++index) visit(index, circumstances[index]);
#pragma GCC unroll 8
    for (std::size_t index = 0; index < kArity; ++index) {
      if ((kLoose.ignored >> index & 1) != 0) continue;
      const bool is_buffer = (kLoose.may_be_in_place >> index & 1) != 0;
      visit(circumstances.size() + index,
            is_buffer ? Word{arguments[index] == session.abi.in_place} : arguments[index]);
    }
  }
};

}  // namespace oddrank::mpi
