#include "launcher/flight_recorder/operations.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace oddrank::flight {
namespace {

struct Keyword {
  std::string_view text;
  Op op;
};

// The first that a name contains decides. Out-of-place calls are the parts of an uneven all_gather or reduce_scatter.
constexpr std::array<Keyword, 13> kKeywords{{{"barrier", Op::kBarrier},
                                             {"broadcastoop", Op::kAllGather},
                                             {"reduceoop", Op::kReduceScatter},
                                             {"reducescatter", Op::kReduceScatter},
                                             {"allreduce", Op::kAllReduce},
                                             {"allgather", Op::kAllGather},
                                             {"alltoall", Op::kAllToAll},
                                             {"broadcast", Op::kBroadcast},
                                             {"scatter", Op::kScatter},
                                             {"gather", Op::kGather},
                                             {"reduce", Op::kReduce},
                                             {"send", Op::kSend},
                                             {"recv", Op::kReceive}}};

struct KnownType {
  std::string_view name;
  std::string_view short_name;
  std::uint64_t bytes;
};

constexpr std::array<KnownType, 16> kTypes{{{"Byte", "u8", 1},
                                            {"Char", "i8", 1},
                                            {"Short", "i16", 2},
                                            {"Int", "i32", 4},
                                            {"Long", "i64", 8},
                                            {"UInt16", "u16", 2},
                                            {"UInt32", "u32", 4},
                                            {"UInt64", "u64", 8},
                                            {"Half", "f16", 2},
                                            {"BFloat16", "bf16", 2},
                                            {"Float", "f32", 4},
                                            {"Double", "f64", 8},
                                            {"ComplexHalf", "c32", 4},
                                            {"ComplexFloat", "c64", 8},
                                            {"ComplexDouble", "c128", 16},
                                            {"Bool", "b8", 1}}};

class OperandBuilder {
 public:
  using Tensors = std::vector<Tensor>;

  OperandBuilder(int group_size, const std::function<TypeId(const std::string&)>& type_of)
      : group_size_(group_size), type_of_(type_of) {}

  std::vector<event::Operand> add(Role role, const Tensors& tensors) {
    for (const Tensor& tensor : tensors)
      operands_.push_back({role, type_of_(tensor.type), elements_of(tensor), tensor.sizes});
    return operands_;
  }

  // `own` is the rank's block of an all_gather or reduce_scatter, and `all` those of all members.
  std::vector<event::Operand> add_blocks(Role own_role, const Tensors& own, Role each, Role split, const Tensors& all) {
    if (own.size() == 1 && all.size() > 1) {
      if (std::ssize(all) != group_size_) return {};
      event::Operand list{each, type_of_(all.front().type)};
      for (const Tensor& tensor : all) list.extents.push_back(elements_of(tensor));
      operands_.push_back(std::move(list));
    } else if (std::ranges::equal(own, all, [&](const Tensor& block, const Tensor& whole) {
                 return block.type == whole.type && elements_of(whole) == elements_of(block) * group_size_;
               })) {
      add(split, all);
    }
    return add(own_role, own);
  }

 private:
  int group_size_;
  const std::function<TypeId(const std::string&)>& type_of_;
  std::vector<event::Operand> operands_;
};

}  // namespace

std::int64_t elements_of(const Tensor& tensor) {
  std::int64_t elements = 1;
  for (const std::int64_t size : tensor.sizes) elements *= size;
  return elements;
}

std::optional<Op> classify(const Operation& operation) {
  std::string letters;
  for (const unsigned char letter : operation.name) {
    if (letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  for (const Keyword& keyword : kKeywords) {
    if (letters.find(keyword.text) != std::string::npos) return keyword.op;
  }
  return std::nullopt;
}

bool ends_batch(const Operation& operation) {
  return operation.name.ends_with("coalesced") && operation.inputs.empty() && operation.outputs.empty();
}

std::optional<Ends> ends_of_message(const Operation& operation) {
  std::string_view text = operation.name;
  text.remove_prefix(text.find(' ') + 1);
  Ends ends;
  const auto own = std::from_chars(text.data(), text.data() + text.size(), ends.own);
  text.remove_prefix(static_cast<std::size_t>(own.ptr - text.data()));
  if (own.ec != std::errc() || (!text.starts_with("->") && !text.starts_with("<-"))) return std::nullopt;
  if (text == "<-?") return Ends{ends.own, kAnyPeer};
  const auto peer = std::from_chars(text.data() + 2, text.data() + text.size(), ends.peer);
  return peer.ec == std::errc() && ends.peer >= 0 ? std::optional(ends) : std::nullopt;
}

std::vector<event::Operand> operands_of(const Operation& operation, Op op, int group_size,
                                        const std::function<TypeId(const std::string&)>& type_of) {
  const auto& [backend, name, inputs, outputs] = operation;
  OperandBuilder operands(group_size, type_of);
  switch (op) {
    case Op::kSend:
    case Op::kAllReduce:
    case Op::kBroadcast:
    case Op::kReduce: return operands.add(Role::kData, inputs);
    case Op::kReceive: return operands.add(Role::kData, outputs);
    case Op::kGather: return operands.add(Role::kSend, inputs);
    case Op::kAllGather:
      return operands.add_blocks(Role::kSend, inputs, Role::kReceiveEach, Role::kReceiveSplit, outputs);
    case Op::kReduceScatter:
      return operands.add_blocks(Role::kReceive, outputs, Role::kSendEach, Role::kSendSplit, inputs);
    case Op::kScatter:
      // ProcessGroupNCCL lists the result as the input and, except on the root, an empty tensor as the output.
      if (outputs.size() == 1 && elements_of(outputs.front()) != 0) return operands.add(Role::kReceive, outputs);
      return inputs.size() == 1 ? operands.add(Role::kReceive, inputs) : std::vector<event::Operand>{};
    default: return {};  // A dump does not have the splits of an all_to_all.
  }
}

event::Type describe_type(TypeId id, const std::string& name) {
  const auto* known = std::ranges::find(kTypes, name, &KnownType::name);
  const bool is_known = known != kTypes.end();
  // The other types, of 8 bits and fewer, take one byte.
  return {{.id = id, .bytes = is_known ? known->bytes : 1, .repeat = 1},
          {{mix(0, name), 1}},
          is_known ? std::string(known->short_name) : name};
}

}  // namespace oddrank::flight
