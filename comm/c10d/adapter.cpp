// The PyTorch adapter's entry points, for python/oddrank/_world.py. There is one build for each release of
// PyTorch, compiled as one unit, because PyTorch's headers take most of the time.
// The rules in tracer/recorder/recorder.h apply.
#include <span>

#include "comm/c10d/context.h"
#include "comm/c10d/operator_hooks.h"

namespace {

using namespace oddrank;
using namespace oddrank::torch_c10d;

CallId record_creation(Op op, GroupId group, std::uint16_t flags, GroupId created = 0) {
  Recorder& recorder = *context().recorder;
  CallSpec call{.op = op, .group = group, .site = recorder.interpreter_site(), .flags = flags};
  OperandList operands(recorder.scratch());
  if (created != 0) operands.add(Role::kNewGroup, 0, created);
  operands.attach_to(call);
  return recorder.call(call);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Called each time that the process joins a world. Returns an error message, or null.
const char* oddrank_c10d_install(Recorder* recorder) {
  static std::string error;
  try {
    reset_context(*recorder);
    install_operator_hooks();
    return nullptr;
  } catch (const std::exception& exception) {
    error = first_line(exception);
    return error.c_str();
  }
}

GroupId oddrank_c10d_define_group(const char* identity, const int* members, int count, const char* name,
                                  const char* description, int timeout) {
  const std::span ranks(members, static_cast<std::size_t>(count));
  std::uint64_t key = mix(0, identity);
  for (const int rank : ranks) key = mix(key, static_cast<std::uint64_t>(rank));
  return context().recorder->define_group(
      {key, Api::kC10d, ranks, name, description, 0, static_cast<std::uint16_t>(timeout)});
}

// Group 0 stands for a process group that is deliberately not recorded.
void oddrank_c10d_bind_group(const char* name, GroupId on_cpu, GroupId on_device) {
  context().groups.bind(name, {on_cpu, on_device});
}

int oddrank_c10d_backward_pass() { return torch::autograd::get_current_graph_task_id(); }

void oddrank_c10d_leave_group(GroupId group) {
  context().recorder->leave_group(group, context().recorder->interpreter_site());
}

void oddrank_c10d_declare_group(GroupId creations, GroupId created) {
  context().recorder->done(record_creation(Op::kDeclareGroup, creations, 0, created), Outcome::kDetached);
}

CallId oddrank_c10d_begin_init(GroupId group) { return record_creation(Op::kInit, group, call_flags::kBlocking); }

CallId oddrank_c10d_begin_connect(GroupId group) {
  return record_creation(Op::kConnectGroup, group, call_flags::kBlocking);
}

CallId oddrank_c10d_begin_split(GroupId parent) {
  return record_creation(Op::kSplitGroup, parent, call_flags::kBlocking);
}

void oddrank_c10d_begin_future_wait() {
  context().recorder->wait({}, WaitMode::kUnspecified, context().recorder->interpreter_site());
}

void oddrank_c10d_end_future_wait(bool has_failed) { context().recorder->resume(has_failed); }

void oddrank_c10d_end(CallId call, const char* error) {
  if (error == nullptr) {
    context().recorder->done(call, Outcome::kCompleted);
  } else {
    context().recorder->failed(call, Outcome::kFailed, error);
  }
}

}  // extern "C"
#pragma GCC visibility pop
