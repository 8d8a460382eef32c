// Turns the arguments of a c10d operator into a call record.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "comm/c10d/context.h"
#include "tracer/torch/inputs.h"

namespace oddrank::torch_c10d {

// An operator and the roles of its tensor arguments. A kSendEach or kReceiveEach list has a tensor per peer.
struct OperatorKind {
  std::string_view name;
  Op op;
  std::optional<Role> input = std::nullopt;
  std::optional<Role> output = std::nullopt;
};

inline constexpr std::array<OperatorKind, 21> kOperatorKinds{{
    {"allreduce_", Op::kAllReduce, Role::kData},
    {"allreduce_coalesced_", Op::kAllReduce, Role::kData},
    {"broadcast_", Op::kBroadcast, Role::kData},
    {"reduce_", Op::kReduce, Role::kData},
    {"allgather_", Op::kAllGather, Role::kSend, Role::kReceiveEach},
    {"allgather_coalesced_", Op::kAllGather, Role::kSend},
    {"_allgather_base_", Op::kAllGather, Role::kSend, Role::kReceiveSplit},
    {"allgather_into_tensor_coalesced_", Op::kAllGather, Role::kSend, Role::kReceiveSplit},
    {"gather_", Op::kGather, Role::kSend, Role::kReceiveEach},
    {"gather_into_tensor_", Op::kGather, Role::kSend, Role::kReceiveSplit},
    {"scatter_", Op::kScatter, Role::kSendEach, Role::kReceive},
    {"reduce_scatter_", Op::kReduceScatter, Role::kSendEach, Role::kReceive},
    {"_reduce_scatter_base_", Op::kReduceScatter, Role::kSendSplit, Role::kReceive},
    {"reduce_scatter_tensor_coalesced_", Op::kReduceScatter, Role::kSendSplit, Role::kReceive},
    {"alltoall_", Op::kAllToAll, Role::kSendEach, Role::kReceiveEach},
    {"alltoall_base_", Op::kAllToAll, Role::kSendSplit, Role::kReceiveSplit},
    {"barrier", Op::kBarrier},
    {"monitored_barrier_", Op::kMonitoredBarrier},
    {"send", Op::kSend, Role::kData},
    {"recv_", Op::kReceive, Role::kData},
    {"recv_any_source_", Op::kReceive, Role::kData},
}};

// Schemas change between releases, so arguments are found by name.
class OperatorReader {
 public:
  using Arguments = c10::ArrayRef<c10::IValue>;

  OperatorReader(const OperatorKind& kind, const c10::FunctionSchema& schema)
      : kind_(kind),
        group_(find(schema, {"process_group"})),
        input_(find(schema, {"tensors", "input_tensors", "input_tensor", "input_list", "inputs", "input"})),
        output_(find(schema, {"output_tensors", "output_tensor", "outputs", "output"})),
        input_splits_(find(schema, {"input_split_sizes"})),
        output_splits_(find(schema, {"output_split_sizes"})),
        reduction_(find(schema, {"reduce_op"})),
        peer_(find(schema, {"root_rank", "dst", "src"})),
        tag_(find(schema, {"tag"})),
        timeout_(find(schema, {"timeout"})) {}

  [[nodiscard]] bool is_usable() const {
    return group_ >= 0 && (!kind_.input || input_ >= 0) && (!kind_.output || output_ >= 0);
  }

  [[nodiscard]] c10::intrusive_ptr<c10d::ProcessGroup> group(Arguments arguments) const {
    return arguments[group_].toCustomClass<c10d::ProcessGroup>();
  }

  // Fills in all but the group and the site.
  CallSpec read(Arguments arguments, const c10d::ProcessGroup& group, OperandList& operands) const {
    CallSpec call{.op = kind_.op, .flags = call_flags::kProvisional};
    if (kind_.op == Op::kMonitoredBarrier)
      call.flags = call_flags::kBlocking | (is_timed(arguments) ? call_flags::kTimed : 0);
    if (reduction_ >= 0) call.reduction = reduction_of(*arguments[reduction_].toCustomClass<c10d::ReduceOp>());
    if (tag_ >= 0) call.tag = static_cast<std::int32_t>(arguments[tag_].toInt());
    if (peer_ >= 0) call.peer = static_cast<std::int32_t>(arguments[peer_].toInt());
    if (peer_ < 0 && is_receive(kind_.op)) call.peer = kAnyPeer;
    call.agreement = static_cast<std::uint32_t>(call.peer);

    const bool is_root = call.peer == group.getRank();
    if (kind_.input && (kind_.op != Op::kScatter || is_root)) {
      add_operands(operands, *kind_.input, arguments[input_], splits(arguments, input_splits_), call);
    }
    if (kind_.output && (kind_.op != Op::kGather || is_root)) {
      add_operands(operands, *kind_.output, arguments[output_], splits(arguments, output_splits_), call);
    }
    operands.attach_to(call);
    return call;
  }

  // The argument that holds the call's result, or what it sends; and the one that holds its inputs, if that is another.
  [[nodiscard]] std::pair<c10::IValue, c10::IValue> buffers(Arguments arguments) const {
    if (!kind_.input) return {};
    return output_ >= 0 ? std::pair(arguments[output_], arguments[input_])
                        : std::pair(arguments[input_], c10::IValue());
  }

  // A tensor that Gloo would take for one block of memory, although it is none. Gloo copies or refuses the others.
  [[nodiscard]] std::optional<at::Tensor> find_strided(Arguments arguments) const {
    const bool is_in_place = kind_.name == "allreduce_" || kind_.name == "broadcast_" || kind_.name == "reduce_";
    std::optional<at::Tensor> found;
    const auto look = [&](const at::Tensor& tensor) {
      if (tensor.layout() == c10::kStrided && !tensor.is_non_overlapping_and_dense()) found = tensor;
    };
    if (is_in_place || kind_.op == Op::kScatter) for_each_tensor(arguments[input_], look);
    if (kind_.op == Op::kScatter || kind_.name == "alltoall_base_") for_each_tensor(arguments[output_], look);
    return found;
  }

 private:
  static int find(const c10::FunctionSchema& schema, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      if (const auto index = schema.argumentIndexWithName(name)) return *index;
    }
    return -1;
  }

  // The default is half an hour; a program that asks for much less means to go on after a timeout.
  [[nodiscard]] bool is_timed(Arguments arguments) const {
    constexpr std::int64_t kTenMinutes = 600'000;
    return timeout_ >= 0 && arguments[timeout_].toInt() < kTenMinutes;
  }

  static std::vector<std::int64_t> splits(Arguments arguments, int index) {
    return index >= 0 ? arguments[index].toIntVector() : std::vector<std::int64_t>{};
  }

  static Reduction reduction_of(const c10d::ReduceOp& reduction) {
    switch (reduction.op_) {
      case c10d::ReduceOp::SUM: return Reduction::kSum;
      case c10d::ReduceOp::AVG: return Reduction::kAverage;
      case c10d::ReduceOp::PRODUCT: return Reduction::kProduct;
      case c10d::ReduceOp::MIN: return Reduction::kMin;
      case c10d::ReduceOp::MAX: return Reduction::kMax;
      case c10d::ReduceOp::BAND: return Reduction::kBitAnd;
      case c10d::ReduceOp::BOR: return Reduction::kBitOr;
      case c10d::ReduceOp::BXOR: return Reduction::kBitXor;
      case c10d::ReduceOp::PREMUL_SUM: return Reduction::kPremultipliedSum;
      default: return Reduction::kUserDefined;
    }
  }

  static void add_operands(OperandList& operands, Role role, const c10::IValue& value,
                           const std::vector<std::int64_t>& row_splits, CallSpec& call) {
    if (role == Role::kSendEach || role == Role::kReceiveEach) {
      add_per_peer(operands, role, value);
      return;
    }
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      const TypeId type = type_id(tensor.scalar_type());
      if (row_splits.empty()) {
        operands.add(role, type, tensor.numel(), {tensor.sizes().data(), tensor.sizes().size()});
      } else {
        const std::int64_t row = tensor.dim() > 0 && tensor.size(0) > 0 ? tensor.numel() / tensor.size(0) : 0;
        operands.begin(role == Role::kSendSplit ? Role::kSendEach : Role::kReceiveEach, type, tensor.numel(),
                       row_splits.size());
        for (const std::int64_t rows : row_splits) operands.add_extent(rows * row);
      }
      // Only kData operands are equal on all ranks whatever the backend: NCCL gathers and scatters uneven lists.
      if (role == Role::kData) {
        call.agreement = mix(call.agreement + static_cast<std::uint64_t>(tensor.scalar_type()), tensor.numel());
      }
      if (role == Role::kData && !bytes_of(tensor).empty() && !tensor.is_contiguous()) {
        call.flags |= call_flags::kPermuted;
        call.agreement = mix(call.agreement, call_flags::kPermuted);
      }
    });
  }

  // One operand for each run of tensors with the same dtype.
  static void add_per_peer(OperandList& operands, Role role, const c10::IValue& value) {
    std::vector<std::int64_t> counts;
    std::int64_t total = 0;
    TypeId type = 0;
    const auto flush = [&] {
      if (!counts.empty()) operands.add(role, type, std::exchange(total, 0), std::exchange(counts, {}));
    };
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (type_id(tensor.scalar_type()) != type) flush();
      type = type_id(tensor.scalar_type());
      counts.push_back(tensor.numel());
      total += tensor.numel();
    });
    flush();
  }

  OperatorKind kind_;
  int group_;
  int input_;
  int output_;
  int input_splits_;
  int output_splits_;
  int reduction_;
  int peer_;
  int tag_;
  int timeout_;
};

}  // namespace oddrank::torch_c10d
