// Puts a kernel in front of every c10d operator.
//
// The kernel sits at BackendSelect: below tensor subclasses and dispatch modes, so that it sees only
// calls that really communicate, and on these operators alone, so that others pay nothing.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <memory>

#include "comm/c10d/operators.h"
#include "comm/c10d/reducer_watch.h"
#include "comm/c10d/work_watch.h"

namespace oddrank::torch_c10d {

inline void forward(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  handle.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect),
                         stack);
}

class RecordingKernel final : public c10::OperatorKernel {
 public:
  explicit RecordingKernel(const OperatorReader& reader) : reader_(reader) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    Recorder& recorder = *context().recorder;
    const c10::BackendComponent backend = keys.highestBackendKey();
    const bool communicates = recorder.is_recording() && backend != c10::BackendComponent::MetaBit;
    CallSpec spec{};
    const OperatorReader::Arguments arguments = torch::jit::last(*stack, handle.schema().arguments().size());
    const CallId call = communicates ? record_entry(arguments, backend, spec) : 0;
    if (call == 0) return forward(handle, keys, stack);

    const bool is_on_cpu = backend == c10::BackendComponent::CPUBit;
    // The operator takes its arguments off the stack.
    const Buffers buffers = is_on_cpu ? buffers_of(arguments, spec) : Buffers{};
    const bool is_blocking = (spec.flags & call_flags::kBlocking) != 0;
    recorder.begin_serving(call, spec.site);
    try {
      forward(handle, keys, stack);
    } catch (const std::exception& error) {
      recorder.end_serving();
      recorder.failed(call, is_blocking || is_network_error(error) ? Outcome::kFailed : Outcome::kRejected,
                      first_line(error));
      throw;
    }
    const bool has_called_nccl = recorder.end_serving();
    recorder.done(call, is_blocking ? Outcome::kCompleted : Outcome::kEnqueued);
    // A call that went to NCCL completes with the NCCL calls beneath it, and waiting for its work only orders streams.
    if (!is_blocking && !has_called_nccl) follow(stack->back(), call, spec, is_on_cpu, buffers);
  }

 private:
  struct Buffers {
    c10::IValue lent;
    c10::IValue inputs;
    bool is_written = false;
  };

  [[nodiscard]] Buffers buffers_of(OperatorReader::Arguments arguments, const CallSpec& spec) const {
    auto [lent, inputs] = reader_.buffers(arguments);
    const bool is_root = spec.peer == reader_.group(arguments)->getRank();
    const bool is_only_read =
        is_send(spec.op) || (spec.op == Op::kBroadcast && is_root) || (spec.op == Op::kReduce && !is_root);
    return {std::move(lent), std::move(inputs), !is_only_read};
  }

  void check_strides(OperatorReader::Arguments arguments, c10d::ProcessGroup& group, const CallSpec& spec) const {
    const std::optional<at::Tensor> strided = reader_.find_strided(arguments);
    if (!strided || group.getBackend(c10::kCPU)->getBackendName() != "gloo") return;
    context().recorder->hazard({.call_site = spec.site, .op = spec.op, .kind = HazardKind::kStrided},
                               c10::str("shape ", strided->sizes(), " with strides ", strided->strides()));
  }

  // Argument checks raise plain c10 errors; transports raise their own types.
  static bool is_network_error(const std::exception& error) {
    return dynamic_cast<const c10::DistError*>(&error) != nullptr ||
           std::string_view(typeid(error).name()).find("gloo") != std::string_view::npos;
  }

  static bool runs_on_device(c10d::ProcessGroup& group, c10::BackendComponent backend) {
    if (backend == c10::BackendComponent::CPUBit) return false;
    const c10::DispatchKey key = c10::toRuntimePerBackendFunctionalityKey(c10::DispatchKey::Dense, backend);
    const std::string name = group.getBackend(c10::dispatchKeyToDeviceType(key))->getBackendName();
    return name != "gloo" && name != "mpi";
  }

  CallId record_entry(OperatorReader::Arguments arguments, c10::BackendComponent backend, CallSpec& spec) const {
    Recorder& recorder = *context().recorder;
    try {
      const auto group = reader_.group(arguments);
      auto ids = context().groups.find(group->getGroupName());
      // A group that was put together by hand need have no name, so _hand_made.py names it by its address.
      if (!ids) ids = context().groups.find("@" + std::to_string(reinterpret_cast<std::uintptr_t>(group.get())));
      if (!ids)
        recorder.note(NoteKind::kHiddenCalls,
                      "calls on a process group that torch.distributed did not create were not recorded");
      if (!ids || ids->on_cpu == 0) return 0;
      const SiteId site = recorder.interpreter_site();
      OperandList operands(recorder.scratch());
      spec = reader_.read(arguments, *group, operands);
      // The backend itself refuses a peer or root that is out of range.
      if (spec.peer >= group->getSize() || (spec.peer < 0 && (is_send(spec.op) || is_rooted(spec.op)))) return 0;
      spec.group = backend == c10::BackendComponent::CPUBit ? ids->on_cpu : ids->on_device;
      spec.site = site;
      if (runs_on_device(*group, backend)) {
        spec.flags |= call_flags::kOnDevice;
        spec.tag = 0;  // NCCL ignores tags.
      }
      const CallId call = recorder.call(spec);
      if (call != 0 && backend == c10::BackendComponent::CPUBit) check_strides(arguments, *group, spec);
      return call;
    } catch (const std::exception& error) {
      recorder.note(NoteKind::kHiddenCalls, "a c10d call was not recorded: " + first_line(error));
      return 0;
    }
  }

  // Every operator that is not blocking returns its Work last; NCCL's is null for a synchronous call.
  static void follow(const c10::IValue& result, CallId call, const CallSpec& spec, bool is_on_cpu,
                     const Buffers& buffers) {
    try {
      const auto work = result.isCustomClass() ? result.toCustomClass<c10d::Work>() : nullptr;
      if (work && is_on_cpu) context().lent.lend(work, call, spec, buffers.is_written, buffers.lent, buffers.inputs);
      if (work) WorkWatch::watch(*work, call, spec, is_on_cpu);
      if (!work || (spec.flags & call_flags::kOnDevice) != 0) context().recorder->done(call, Outcome::kDetached);
      if (is_on_cpu) ReducerWatch::watch(call);
    } catch (const std::exception&) {
      context().recorder->done(call, Outcome::kDetached);
    }
  }

  OperatorReader reader_;
};

// Notes a call of an operator that oddrank does not know, so that the report does not call the run clean.
class UnknownOperatorKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    context().recorder->note(NoteKind::kHiddenCalls,
                             handle.schema().name() + " is new to oddrank, and was not recorded");
    forward(handle, keys, stack);
  }
};

inline void install_operator_hooks() {
  // Never destroyed, since calls may come during exit.
  static torch::Library* library = nullptr;
  if (library != nullptr) return;
  library = new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  constexpr std::string_view kPrefix = "c10d::";
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto handle = name.name.starts_with(kPrefix) ? c10::Dispatcher::singleton().findSchema(name) : std::nullopt;
    if (!handle || !handle->schema().argumentIndexWithName("process_group")) continue;
    const auto* kind = std::ranges::find(kOperatorKinds, name.name.substr(kPrefix.size()), &OperatorKind::name);
    const auto reader =
        kind != kOperatorKinds.end() ? std::optional(OperatorReader(*kind, handle->schema())) : std::nullopt;
    library->impl(c10::toString(name).c_str(),
                  reader && reader->is_usable()
                      ? torch::CppFunction::makeFromBoxedFunctor(std::make_unique<RecordingKernel>(*reader))
                      : torch::CppFunction::makeFromBoxedFunctor(std::make_unique<UnknownOperatorKernel>()));
  }
}

}  // namespace oddrank::torch_c10d
