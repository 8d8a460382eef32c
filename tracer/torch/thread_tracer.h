// Follows one thread's operators and the ranges around them, for the log and for each DebugMode.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include "tracer/torch/capture.h"
#include "tracer/torch/operator_choice.h"
#include "tracer/torch/parameters.h"
#include "tracer/torch/scope_stack.h"
#include "tracer/torch/sources.h"
#include "tracer/torch/step_watch.h"
#include "tracer/torch/value_watch.h"

namespace oddrank::ops {

class ThreadTracer {
 public:
  // Begins an operator or a range. For a range, it returns a flag to be set if the range ends on another thread.
  std::shared_ptr<std::atomic<bool>> begin(const at::RecordFunction& call) {
    if (!prepare()) return nullptr;
    const OperatorInfo* info =
        call.scope() == at::RecordScope::FUNCTION ? operator_table.find(call, known_operators_) : nullptr;
    if (info == nullptr) return begin_range(call);
    if (!info->is_ignored) begin_operator(call, *info);
    return nullptr;
  }

  // Ends an operator or a range. Returns whether it had begun on this thread.
  bool end(const at::RecordFunction& call) { return end_latest(&call, call.outputs()); }

  // Drops the call's scope after `end` has thrown.
  void abandon(const at::RecordFunction& call) {
    std::erase_if(open_, [&](const Open& scope) { return scope.token == &call; });
    stack_.close(&call);
    hiding_call = nullptr;
  }

  // Begins a scope that Python reports: a redistribution, a Triton launch or an annotation. The tensors in `written`
  // are read at its end.
  void begin_scope(ScopeKind kind, std::string_view name, Inputs inputs, const std::vector<NameId>& keywords,
                   std::vector<c10::IValue> written) {
    Open scope(&open_, kind);
    if (!is_deaf() && prepare() && writes_log_ && !is_tracing_mode()) {
      const NameId id = intern(name);
      locate(id);
      scope.is_on_stack = scope.is_written = stack_.is_selected(stack_.origin().module);
      if (tracing.takes_values && !written.empty()) scope.plan = {true, true, std::move(written)};
      Encoder encoder(writer_);
      if (scope.plan.has_places) encoder.values = Encoder::Values::kPlaces;
      for (std::size_t index = 0; index < inputs.size(); ++index) {
        if (keywords[index] != 0) writer_.add(arguments::Tag::kKeyword, keywords[index]);
        encoder.add(inputs[index]);
      }
      if (scope.is_written)
        stack_.open({.kind = kind, .name = id, .token = scope.token, .has_values = scope.plan.has_places},
                    writer_.words());
    }
    if (kind != ScopeKind::kAnnotation) open_.push_back(std::move(scope));
  }

  void end_scope() { end_latest(&open_, {}); }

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

  // The position and site for a record that Python is about to write, or nothing if the thread is not being recorded.
  std::optional<std::pair<format::Position, SiteId>> whereabouts() {
    if (!prepare() || !writes_log_ || is_tracing_mode()) return std::nullopt;
    if (!is_deaf()) locate(0);
    return std::pair(stack_.stamp(), tracing.recorder->interpreter_site());
  }

  void finish_modules() { stack_.close_modules(); }
  [[nodiscard]] ThreadId id() const { return stack_.thread; }

  // Whether new operators and ranges are ignored, because an operator hides them or tracing is suspended.
  [[nodiscard]] bool is_deaf() const { return hiding_call != nullptr || suspensions != 0; }

  const void* hiding_call = nullptr;
  int suspensions = 0;
  ValueWatch values;

 private:
  struct Open {
    Open(const void* owner, ScopeKind what, const OperatorInfo* operation = nullptr)
        : token(owner), kind(what), info(operation) {}

    const void* token;
    ScopeKind kind;
    const OperatorInfo* info;
    bool is_on_stack = false;
    bool is_written = false;

    bool is_node = false;
    bool is_outermost_step = false;
    ValuePlan plan;
    SiteId source = 0;
    std::vector<std::pair<std::shared_ptr<Capture>, std::size_t>> entries;
    std::shared_ptr<std::atomic<bool>> has_ended_elsewhere;
  };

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
    // The last callbacks of a backward pass run within no node.
    const bool is_in_backward = !nodes_.empty() || torch::autograd::get_current_graph_task_id() >= 0;
    stack_.position.phase = is_in_backward ? Phase::kBackward : optimizers_ != 0 ? Phase::kOptimizer : Phase::kForward;
    stack_.locate(python_thread(), name, nodes_.empty() ? nullptr : &nodes_.back());
  }

  void remember_origin(const at::RecordFunction& call) {
    if (call.seqNr() < 0) return;
    if (!own_origins_) own_origins_ = origins.of_thread(at::RecordFunction::currentThreadId());
    own_origins_->add(static_cast<std::uint64_t>(call.seqNr()), stack_.origin());
  }

  // Attributes a collective to the parameter on which, or on whose gradient, it works.
  static void name_served_parameter(Inputs inputs, ScopeStack::Entry& entry) {
    if (inputs.empty() || !inputs[0].isTensorList() || inputs[0].toListRef().size() != 1) return;
    entry.served.name = parameter_names.owning(inputs[0].toListRef()[0].toTensor());
    if (entry.served.name != 0) entry.service = Service::kParameter;
  }

  // FSDP's collectives run ahead of their module or behind it. Its ranges name it: "FSDP::all_gather (layers.1)".
  void name_served_module(std::string_view range, ScopeStack::Entry& entry) const {
    const std::string_view label = range.substr(0, range.find(' '));
    if (label != "FSDP::all_gather" && label != "FSDP::post_backward_reduce") return;
    std::string name(stack_.root_name());
    if (const std::size_t open = range.find('('); open != std::string_view::npos)
      name.append(".").append(range.substr(open + 1, range.rfind(')') - open - 1));
    if (name.empty()) return;
    entry.service = Service::kModule;
    entry.served = {intern(name), is_module_selected(tracing.module_patterns, name)};
  }

  void tell_of(unsigned moment, Inputs inputs = {}) {
    if ((step_watch.wanted & moment) == 0 || !writes_log_ || !tracing.steps.contains(ScopeStack::step())) return;
    // Python may run operators, and other threads may take over the GIL.
    ++suspensions;
    {
      const PythonAccess python;
      PyObject* number = PyLong_FromUnsignedLong(moment);
      PyObject* data = list_data(inputs);
      Py_DecRef(PyObject_CallFunctionObjArgs(tracing.on_moment, number, data, nullptr));
      Py_DecRef(data);
      Py_DecRef(number);
    }
    --suspensions;
  }

  StepWatch::Whereabouts follow_step() {
    const StepWatch::Whereabouts where{this, stack_.outermost_module(), stack_.position.phase == Phase::kBackward};
    if (const unsigned moment = step_watch.advance(where); moment != 0) tell_of(moment);
    return where;
  }

  static void guard_buffers(const OperatorInfo& info, Inputs inputs) {
    static const std::atomic<BufferGuard*>& published = tracing.recorder->buffer_guard();
    BufferGuard* guard = published.load(std::memory_order_acquire);
    if (guard == nullptr || info.reads_no_values || info.base_name.starts_with("_c10d_functional")) return;
    for (std::size_t index = 0; index < std::min(inputs.size(), info.parameters.size()); ++index) {
      for_each_tensor(inputs[index], [&](const at::Tensor& tensor) {
        const auto bytes = tensor.is_cpu() ? bytes_of(tensor) : std::span<const std::byte>();
        if (!bytes.empty())
          guard->check(bytes, info.parameters[index].is_written && !info.is_collective, info.base_name);
      });
    }
  }

  void watch_training(const OperatorInfo& info, Inputs inputs, Open& scope) {
    guard_buffers(info, inputs);
    if (tracing.on_moment == nullptr) return;
    const StepWatch::Whereabouts where = follow_step();
    if (step_watch.is_data_wanted(where, inputs)) tell_of(kDataOperator, inputs);
    if (info.is_collective || info.is_functional_collective)
      step_watch.add_call(info, inputs, where, stack_.position.service == Service::kModule);
    if (!tracing.takes_values) return;
    if (info.base_name == "aten::embedding") step_watch.add_lookup(inputs[0].toTensor());
    scope.source = sources_.foresee(info, inputs, stack_.origin().site);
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
      if (tracing.takes_values) values.before_operator(info, inputs);
      locate(info.name);
      remember_origin(call);
      watch_training(info, inputs, scope);
      scope.is_written = stack_.is_selected(stack_.origin().module);
      Encoder encoder(writer_);
      if (scope.is_written && tracing.takes_values) {
        scope.plan = ValueWatch::plan(info, inputs);
        encoder.values = Encoder::Values::kPlaces;
      }
      if (scope.is_written) encode(encoder);
      scope.is_on_stack = !info.is_annotation;
      ScopeStack::Entry entry{kind, info.name, &call, scope.is_written, !info.makes_no_values, scope.plan.has_places};
      if (info.has_shared_result) name_served_parameter(inputs, entry);
      stack_.open(entry, writer_.words());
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
      ScopeStack::Entry entry{.kind = kind, .token = &call, .is_written = scope.is_written};
      if (name.starts_with("FSDP::")) name_served_module(name, entry);
      stack_.open(entry, writer_.words());
      has_stepped_ |= name.starts_with("Optimizer.step");
      scope.is_outermost_step = optimizers_ == 1 && name.starts_with("Optimizer.step");
      if (scope.is_outermost_step) tell_of(kBeforeStep);
      if (is_region) ValueWatch::before_unseen_work();
      if (is_region && tracing.on_moment != nullptr) follow_step();
    }
    for (const std::shared_ptr<Capture>& capture : is_region ? Captures{} : captures_)
      scope.entries.emplace_back(capture, capture->add(kind, 0, writer_, encode));
    return scope.has_ended_elsewhere;
  }

  // Begins an autograd node. A node that accumulates a gradient has no sequence number, so it takes the origin of the
  // node before it, which computed the gradient.
  void begin_node(const at::RecordFunction& call) {
    const auto node = torch::autograd::get_current_node();
    if (!node) return;
    const bool has_number = node->sequence_nr() != ~std::uint64_t{0};
    if (writes_log_ && has_number) {
      if (std::exchange(forward_thread_, node->thread_id()) != node->thread_id() || !forward_origins_)
        forward_origins_ = origins.of_thread(forward_thread_);
      last_node_ = forward_origins_->find(node->sequence_nr());
    }
    nodes_.push_back(last_node_);
    open_.emplace_back(&call, ScopeKind::kBackward).is_node = true;
    if (!writes_log_ || has_number) return;
    const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(&*node);
    if (const NameId name = leaf != nullptr ? parameter_names.of(leaf->variable) : 0; name != 0) {
      locate(name);
      stack_.open(
          {.kind = ScopeKind::kGradient, .name = name, .is_written = stack_.is_selected(stack_.origin().module)}, {});
    }
  }

  bool end_latest(const void* token, const std::vector<c10::IValue>& results) {
    const auto found =
        std::find_if(open_.rbegin(), open_.rend(), [&](const Open& scope) { return scope.token == token; });
    if (found == open_.rend()) return false;
    end(static_cast<std::size_t>(open_.rend() - found) - 1, results);
    return true;
  }

  void end(std::size_t index, const std::vector<c10::IValue>& results) {
    if (open_[index].is_outermost_step) {
      tell_of(kAfterStep);
      values.end_step();
      step_watch.end_step();
    }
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
        capture->add_results(entry, writer_, [&](Encoder& encoder) { encoder.add_results(results); });
    }
    hiding_call = outer_hiding != scope.token ? outer_hiding : nullptr;
    open_.erase(open_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  void encode_for_log(Encoder& encoder, const Open& scope, const std::vector<c10::IValue>& results) {
    if (!scope.plan.has_places) {
      if (!results.empty() && (scope.info == nullptr || !scope.info->is_collective)) encoder.add_results(results);
      return;
    }
    const std::vector<format::Replica> shared = values.encode(encoder, scope.info, scope.plan, results);
    for (const c10::IValue& result : results)
      sources_.add(result, scope.info != nullptr && !scope.info->is_collective ? scope.source : 0);
    if (shared.empty()) return;
    tracing.recorder->replicas({.position = stack_.stamp(),
                                .site = scope.source,
                                .thread = stack_.thread,
                                .count = static_cast<std::uint16_t>(shared.size()),
                                .bond = Bond::kResult},
                               shared, "", {});
  }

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

  // These members come last, since they are large. A real operator leaves the caches cold, so each cache line counts.
  ScopeStack stack_;
  arguments::Writer writer_;
  OperatorTable::Cache known_operators_{};
  Sources sources_;
};

}  // namespace oddrank::ops
