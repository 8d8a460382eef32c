// Picks out of all that RecordFunction reports the operators that DebugMode would show, and the ranges around them.
#pragma once

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/function.h>

#include "tracer/torch/capture.h"
#include "tracer/torch/operator_table.h"
#include "tracer/torch/scope_stack.h"

namespace oddrank::ops {

using Inputs = c10::ArrayRef<const c10::IValue>;

template <class Visitor>
void for_each_tensor(const c10::IValue& value, const Visitor& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList() && !value.toListRef().empty() && !value.toListRef().front().isInt()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

class ThreadTracer {
 public:
  // Returns what the range's end sets if it comes on another thread.
  std::shared_ptr<std::atomic<bool>> begin(const at::RecordFunction& call) {
    if (!prepare()) return nullptr;
    const OperatorInfo* info =
        call.scope() == at::RecordScope::FUNCTION ? operator_table.find(call, known_operators_) : nullptr;
    if (info == nullptr) return begin_range(call);
    if (!info->is_ignored) begin_operator(call, *info);
    return nullptr;
  }

  // Whether it was one of this thread's.
  bool end(const at::RecordFunction& call) {
    const auto found =
        std::find_if(open_.rbegin(), open_.rend(), [&](const Open& scope) { return scope.token == &call; });
    if (found == open_.rend()) return false;
    end(static_cast<std::size_t>(open_.rend() - found) - 1, call.outputs());
    return true;
  }

  // After `end` has thrown.
  void abandon(const at::RecordFunction& call) {
    std::erase_if(open_, [&](const Open& scope) { return scope.token == &call; });
    stack_.close(&call);
    hiding_call = nullptr;
  }

  // For what Python knows of: redistributions, Triton's launches and annotations. `written` is read at the end.
  void begin_scope(ScopeKind kind, std::string_view name, Inputs inputs, const std::vector<NameId>& keywords,
                   std::vector<c10::IValue> written) {
    Open scope(&open_, kind);
    scope.outputs = std::move(written);
    if (hiding_call == nullptr && suspensions == 0 && prepare() && writes_log_ && !is_tracing_mode()) {
      const NameId id = intern(name);
      locate(id);
      scope.is_on_stack = scope.is_written = stack_.is_selected(stack_.origin().module);
      scope.takes_values = tracing.takes_values && !scope.outputs.empty();
      Encoder encoder(writer_);
      for (std::size_t index = 0; index < inputs.size(); ++index) {
        if (keywords[index] != 0) writer_.add(arguments::Tag::kKeyword, keywords[index]);
        encoder.add(inputs[index]);
      }
      if (scope.is_written && kind == ScopeKind::kAnnotation) stack_.annotate(id, writer_.words());
      if (scope.is_written && kind != ScopeKind::kAnnotation) stack_.open(kind, id, scope.token, true, writer_.words());
    }
    if (kind != ScopeKind::kAnnotation) open_.push_back(std::move(scope));
  }

  void end_scope() {
    const auto found =
        std::find_if(open_.rbegin(), open_.rend(), [&](const Open& scope) { return scope.token == &open_; });
    if (found != open_.rend()) end(static_cast<std::size_t>(open_.rend() - found) - 1, {});
  }

  // The capture's entry for the operator that is running, if it has that name, or -1.
  [[nodiscard]] std::int64_t running_entry(const Capture* capture, std::string_view name) const {
    for (auto scope = open_.rbegin(); scope != open_.rend(); ++scope) {
      if (scope->info == nullptr) continue;
      if (tracing.recorder->name(scope->info->name) != name) return -1;
      const auto entry =
          std::ranges::find(scope->entries, capture, [](const auto& known) { return known.first.get(); });
      return entry != scope->entries.end() ? static_cast<std::int64_t>(entry->second) : -1;
    }
    return -1;
  }

  void finish_modules() { stack_.close_modules(); }
  [[nodiscard]] ThreadId id() const { return stack_.thread; }

  // While either is set, nothing that begins is looked at.
  const void* hiding_call = nullptr;
  int suspensions = 0;

 private:
  struct Open {
    Open(const void* owner, ScopeKind what, const OperatorInfo* operation = nullptr)
        : token(owner), kind(what), info(operation) {}

    const void* token;
    ScopeKind kind;
    const OperatorInfo* info;
    bool is_on_stack = false;
    bool is_written = false;
    bool takes_values = false;
    bool is_node = false;
    std::vector<c10::IValue> outputs;  // the arguments that it writes, where it does not return them
    std::vector<std::pair<std::shared_ptr<Capture>, std::size_t>> entries;
    std::shared_ptr<std::atomic<bool>> has_ended_elsewhere;
  };

  struct Operands {
    bool is_on_device = false;
    bool is_distributed = false;
    bool is_fake = false;
  };

  static bool is_tracing_mode() {
    using Modes = c10::impl::TorchDispatchModeTLS;
    using Key = c10::impl::TorchDispatchModeKey;
    return c10::impl::dispatch_mode_enabled() &&
           (Modes::get_mode(Key::FAKE) || Modes::get_mode(Key::PROXY) || Modes::get_mode(Key::FUNCTIONAL));
  }

  // Returns whether anyone is listening.
  bool prepare() {
    if (const void* log = tracing.recorder->log_identity(); std::exchange(log_, log) != log) stack_.begin_anew();
    const bool is_autograd_thread = !nodes_.empty();
    if (const std::uint64_t version = 2 * active_captures.version() + (is_autograd_thread ? 1 : 0);
        std::exchange(captures_version_, version) != version) {
      captures_ = active_captures.heard_by(stack_.thread, is_autograd_thread);
    }
    while (!open_.empty() && open_.back().has_ended_elsewhere && *open_.back().has_ended_elsewhere)
      end(open_.size() - 1, {});
    writes_log_ = tracing.writes_log && log_ != nullptr;
    return writes_log_ || captures_version_ > 1;
  }

  [[nodiscard]] static PyThreadState* python_thread() {
    return Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
  }

  void locate(NameId name) {
    // A step ends with its optimizers, of which there may be several.
    if (has_stepped_ && optimizers_ == 0) {
      has_stepped_ = false;
      if (tracing.counts_steps) ++tracing.recorder->step();
    }
    stack_.position.phase = optimizers_ != 0 ? Phase::kOptimizer : nodes_.empty() ? Phase::kForward : Phase::kBackward;
    stack_.locate(python_thread(), name, nodes_.empty() ? nullptr : &nodes_.back());
  }

  void remember_origin(const at::RecordFunction& call) {
    if (call.seqNr() < 0) return;
    if (!own_origins_) own_origins_ = origins.of_thread(at::RecordFunction::currentThreadId());
    own_origins_->add(static_cast<std::uint64_t>(call.seqNr()), stack_.origin());
  }

  static Operands inspect(Inputs inputs) {
    Operands operands;
    for (const c10::IValue& input : inputs) {
      if (input.isDevice()) operands.is_on_device |= !input.toDevice().is_cpu();
      for_each_tensor(input, [&](const at::Tensor& tensor) {
        operands.is_on_device |= !tensor.key_set().has_backend(c10::BackendComponent::CPUBit);
        if (!is_subclass(tensor)) return;
        (layouts.spec_of(tensor) != nullptr ? operands.is_distributed : operands.is_fake) |=
            layouts.spec_of(tensor) != nullptr || is_fake(tensor);
      });
    }
    return operands;
  }

  // Whether what it calls is shown in its place.
  static bool is_transparent(const OperatorInfo& info, bool is_on_device) {
    const bool may_be_cast = is_on_device ? info.is_autocast_on_device : info.is_autocast_on_cpu;
    if (may_be_cast && !c10::impl::tls_is_dispatch_key_excluded(is_on_device ? c10::DispatchKey::AutocastCUDA
                                                                             : c10::DispatchKey::AutocastCPU))
      return true;
    return (is_on_device ? info.is_composite_on_device : info.is_composite_on_cpu) && !c10::InferenceMode::is_enabled();
  }

  static bool is_used_by(const OperatorInfo& info, Inputs inputs, const at::Tensor& output) {
    const auto* first = static_cast<const char*>(output.const_data_ptr());
    bool is_used = false;
    for (const c10::IValue& input : inputs) {
      for_each_tensor(input, [&](const at::Tensor& tensor) {
        const auto view = view_of(tensor);
        is_used |= view && view->data >= first && view->data < first + output.nbytes();
      });
    }
    return is_used && !info.makes_no_values && !info.is_collective;
  }

  void begin_operator(const at::RecordFunction& call, const OperatorInfo& info) {
    const Inputs inputs = call.inputs();
    const Operands operands = inspect(inputs);
    if (is_transparent(info, operands.is_on_device)) return;
    // A backend's worker threads only shuffle its buffers.
    const bool is_worker = nodes_.empty() && python_thread() == nullptr;
    const bool is_fake = operands.is_fake || is_tracing_mode();
    const ScopeKind kind = info.is_annotation        ? ScopeKind::kAnnotation
                           : operands.is_distributed ? ScopeKind::kDistributedOperator
                                                     : ScopeKind::kOperator;
    Open& scope = open_.emplace_back(&call, kind, &info);
    hiding_call = &call;
    const auto encode = [&](Encoder& encoder) { info.encode(encoder, inputs); };
    if (writes_log_ && !is_fake && !is_worker) {
      if (fingerprints.is_any_awaited())
        fingerprints.take_completed([&](const at::Tensor& output) { return is_used_by(info, inputs, output); });
      locate(info.name);
      remember_origin(call);
      scope.is_written = stack_.is_selected(stack_.origin().module);
      Encoder encoder(writer_);
      if (scope.is_written) encode(encoder);
      if (scope.is_written && tracing.takes_values) choose_outputs(scope, inputs);
      scope.is_on_stack = !info.is_annotation;
      if (scope.is_on_stack)
        stack_.open(kind, info.name, &call, scope.is_written, writer_.words(), !info.makes_no_values);
      if (!scope.is_on_stack && scope.is_written) stack_.annotate(info.name, writer_.words());
    }
    for (const std::shared_ptr<Capture>& capture : captures_) {
      const bool is_wanted = operands.is_distributed || info.is_annotation ||
                             (is_fake ? capture->options.keeps_fake : capture->options.keeps_real);
      // torch.tensor, for one, hides its operators from dispatch modes.
      if (is_wanted && !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Python))
        scope.entries.emplace_back(capture, capture->add(kind, info.name, writer_, encode));
    }
    if (operands.is_distributed && !is_fake) hiding_call = nullptr;
  }

  // c10d's operators write to their first argument without saying so, except those that only send.
  static void choose_outputs(Open& scope, Inputs inputs) {
    const OperatorInfo& info = *scope.info;
    scope.takes_values = !info.makes_no_values && !info.is_functional_collective;
    if (info.is_collective && !inputs.empty() && !info.base_name.ends_with("send") &&
        info.base_name.find("barrier") == std::string::npos) {
      scope.outputs.push_back(inputs[0]);
    }
    for (std::size_t index = 0; info.returns_nothing && index < std::min(inputs.size(), info.parameters.size());
         ++index) {
      if (info.parameters[index].is_written && !info.is_collective) scope.outputs.push_back(inputs[index]);
    }
  }

  std::shared_ptr<std::atomic<bool>> begin_range(const at::RecordFunction& call) {
    const std::string_view name = call.name();
    if (name.starts_with("autograd::engine::evaluate_function")) {
      begin_node(call);
      return nullptr;
    }
    const bool is_region = name.starts_with("Torch-Compiled Region");
    if (call.scope() != at::RecordScope::USER_SCOPE && !is_region) {
      // An autograd.Function, which is about to make its node.
      if (writes_log_ && call.seqNr() >= 0 && python_thread() != nullptr) {
        locate(0);
        remember_origin(call);
      }
      return nullptr;
    }
    constexpr std::array<std::string_view, 7> kInternal{"gloo:",
                                                        "nccl:",
                                                        "mpi:",
                                                        "CachingAutotuner.",
                                                        "InductorBenchmarker.",
                                                        "compile_fx.",
                                                        "## Call CompiledFxGraph"};
    if (python_thread() == nullptr || is_tracing_mode() ||
        std::ranges::any_of(kInternal, [&](std::string_view prefix) { return name.starts_with(prefix); }))
      return nullptr;

    const ScopeKind kind = is_region                        ? ScopeKind::kCompiledRegion
                           : name.starts_with("Optimizer.") ? ScopeKind::kOptimizer
                                                            : ScopeKind::kRange;
    // The name is an argument, since programs put counters into it.
    const auto encode = [&](Encoder& encoder) { encoder.out.add_text(arguments::Tag::kBare, name); };
    Open& scope = open_.emplace_back(&call, kind);
    scope.has_ended_elsewhere = std::make_shared<std::atomic<bool>>(false);
    if (kind == ScopeKind::kOptimizer) ++optimizers_;
    if (writes_log_) {
      locate(0);
      scope.is_on_stack = true;
      scope.is_written = stack_.is_selected(stack_.origin().module);
      Encoder encoder(writer_);
      encode(encoder);
      stack_.open(kind, 0, &call, scope.is_written, writer_.words());
      has_stepped_ |= name.starts_with("Optimizer.step");
    }
    for (const std::shared_ptr<Capture>& capture : is_region ? Captures{} : captures_)
      scope.entries.emplace_back(capture, capture->add(kind, 0, writer_, encode));
    return scope.has_ended_elsewhere;
  }

  // A node that accumulates a gradient has no number. It runs right after the one that computed the gradient.
  void begin_node(const at::RecordFunction& call) {
    const auto node = torch::autograd::get_current_node();
    if (!node) return;
    if (writes_log_ && node->sequence_nr() != ~std::uint64_t{0}) {
      if (std::exchange(forward_thread_, node->thread_id()) != node->thread_id() || !forward_origins_)
        forward_origins_ = origins.of_thread(forward_thread_);
      last_node_ = forward_origins_->find(node->sequence_nr());
    }
    nodes_.push_back(last_node_);
    open_.emplace_back(&call, ScopeKind::kBackward).is_node = true;
  }

  static void encode_results(Encoder& encoder, const std::vector<c10::IValue>& results) {
    results.size() == 1 ? encoder.add(results[0]) : encoder.add_all(arguments::Tag::kTuple, results);
  }

  void end(std::size_t index, const std::vector<c10::IValue>& results) {
    const Open& scope = open_[index];
    const auto* outer_hiding = std::exchange(hiding_call, scope.token);
    if (scope.is_node) nodes_.pop_back();
    if (scope.kind == ScopeKind::kOptimizer) --optimizers_;
    const bool has_failed = scope.info != nullptr && !scope.info->returns_nothing && results.empty();
    if (scope.is_on_stack) {
      Encoder encoder(writer_);
      if (scope.is_written && !has_failed) encode_for_log(encoder, scope, results);
      stack_.close(scope.token, writer_.words(), has_failed);
    }
    for (const auto& [capture, entry] : scope.entries) {
      if (scope.info == nullptr) capture->add_end(scope.kind);
      if (scope.kind == ScopeKind::kOperator && !results.empty())
        capture->add_results(entry, writer_, [&](Encoder& encoder) { encode_results(encoder, results); });
    }
    hiding_call = outer_hiding != scope.token ? outer_hiding : nullptr;
    open_.erase(open_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  static void encode_for_log(Encoder& encoder, const Open& scope, const std::vector<c10::IValue>& results) {
    const bool is_collective = scope.info != nullptr && scope.info->is_collective;
    if (scope.takes_values) encoder.values = is_collective ? Encoder::Values::kOnceComplete : Encoder::Values::kNow;
    if (scope.takes_values && is_collective && !results.empty() && results.back().isCustomClass())
      encoder.work = results.back().toCustomClass<c10d::Work>();
    if (!scope.outputs.empty() && scope.takes_values) return encode_results(encoder, scope.outputs);
    if (!results.empty() && !is_collective) encode_results(encoder, results);
  }

  ScopeStack stack_;
  OperatorTable::Cache known_operators_{};
  arguments::Writer writer_;
  std::vector<Open> open_;
  Captures captures_;
  std::uint64_t captures_version_ = 0;
  const void* log_ = nullptr;
  bool writes_log_ = false;

  int optimizers_ = 0;
  bool has_stepped_ = false;

  std::vector<Origin> nodes_;
  Origin last_node_;
  std::shared_ptr<OriginRing> own_origins_;
  std::shared_ptr<OriginRing> forward_origins_;
  std::uint64_t forward_thread_ = 0;
};

}  // namespace oddrank::ops
