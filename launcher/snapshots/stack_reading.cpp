#include "launcher/snapshots/stack_reading.h"

#include <algorithm>

namespace oddrank {
namespace {

bool has_part(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

// The name of the call, if the frame is that of a function which a program calls to communicate.
std::string call_in(const Frame& frame) {
  const std::string& name = frame.function;
  if (!frame.binary.empty()) {
    const std::string plain = name.starts_with("PMPI_") ? name.substr(1) : name;
    const bool is_mpi = plain.starts_with("MPI_") && !plain.starts_with("MPI_Wtime");
    return is_mpi || (plain.starts_with("nccl") && has_part(frame.binary, "/libnccl")) ? plain : "";
  }
  const bool is_public =
      frame.file.ends_with("distributed/distributed_c10d.py") || frame.file.ends_with("/_functional_collectives.py");
  return is_public && !name.starts_with('_') && !name.starts_with("get_") && !name.starts_with('<') ? name : "";
}

}  // namespace

StackReading read_stack(const std::vector<Frame>& stack) {
  using Kind = StackReading::Kind;
  const auto program = std::ranges::find_if(stack, &Frame::is_user_code);
  for (auto frame = std::make_reverse_iterator(program); frame != stack.rend(); ++frame) {
    if (std::string call = call_in(*frame); !call.empty()) return {Kind::kInCall, std::move(call)};
  }
  const auto any = [&](auto is_wanted) { return std::any_of(stack.begin(), program, is_wanted); };
  if (any([](const Frame& frame) {
        return has_part(frame.function, "c10d::") && !has_part(frame.function, "Store::");
      }))
    return {Kind::kInCall, "a collective or a message"};
  if (any([](const Frame& frame) { return has_part(frame.binary, "/libcuda"); })) return {Kind::kMayWait, "its device"};
  const auto python = std::find_if(stack.begin(), program, [](const Frame& frame) { return frame.binary.empty(); });
  if (python == program) return {};
  if (python->function == kBackwardEntry || python->file.ends_with("autograd/__init__.py"))
    return {Kind::kMayWait, "its backward pass"};
  if (python->file.ends_with("cuda/__init__.py") || python->file.ends_with("cuda/streams.py"))
    return {Kind::kMayWait, "its device"};
  const bool is_framework =
      has_part(python->file, "torch/distributed/") || python->file.ends_with("nn/parallel/distributed.py");
  return is_framework ? StackReading{Kind::kMayWait, "its peers"} : StackReading{};
}

}  // namespace oddrank
