// The scopes that one thread is in, as they go to the log.
#pragma once

#include <c10/core/GradMode.h>

#include <unistd.h>

#include "tracer/base/system_calls.h"
#include "tracer/torch/host_memory.h"
#include "tracer/torch/origins.h"

namespace oddrank::ops {

class ScopeStack {
 public:
  // Brings the modules up to date, before an operator or a range of that name. `origin` is the running node's.
  void locate(PyThreadState* python, NameId name, const Origin* origin) {
    path_.read(python);
    // Within step(closure), the forward pass lasts from the first module for as long as gradients are recorded.
    is_in_closure_ =
        position.phase == Phase::kOptimizer && (path_.depth() != 0 || (is_in_closure_ && c10::GradMode::is_enabled()));
    if (is_in_closure_) position.phase = Phase::kForward;
    const std::uint64_t arrival = mix(
        path_.key() + name, path_.depth() != 0 ? reinterpret_cast<std::uintptr_t>(path_.module(path_.depth() - 1)) : 0);
    // In the backward pass, modules in the frames are those that checkpointing runs again.
    const bool is_in_node = origin != nullptr && path_.depth() == 0;
    std::size_t level = 0;
    std::size_t kept = 0;
    for (; kept < scopes_.size(); ++kept) {
      const Scope& scope = scopes_[kept];
      if (scope.kind == ScopeKind::kBackward && (origin == nullptr || scope.module.name != origin->module.name)) break;
      if (scope.kind != ScopeKind::kModule) continue;
      // A module that comes round to its first operator again has been called again.
      const bool is_called_again = scope.first_arrival == arrival && kept >= first_closable();
      if (level == path_.depth() || scope.token != path_.module(level) || is_called_again) break;
      ++level;
    }
    close_modules_from(kept);
    site_ = is_in_node && origin->site != 0 ? origin->site : path_.site();
    if (origin != nullptr && origin->module.name != 0 && !is_within(ScopeKind::kBackward))
      open_module(ScopeKind::kBackward, nullptr, origin->module, 0);
    for (level = count(ScopeKind::kModule); level < path_.depth(); ++level) {
      open_module(ScopeKind::kModule, path_.module(level), module_names.find(path_.module(level)), arrival);
    }
  }

  static std::uint32_t step() {
    static const std::atomic<std::uint32_t>& counter = tracing.recorder->step();
    return counter.load(std::memory_order_relaxed);
  }

  [[nodiscard]] format::Position stamp() const {
    format::Position now = position;
    now.step = step();
    return now;
  }

  [[nodiscard]] Origin origin() const { return {scopes_.empty() ? ModuleInfo{} : scopes_.back().module, site_}; }

  [[nodiscard]] const void* outermost_module() const { return path_.depth() != 0 ? path_.module(0) : nullptr; }

  [[nodiscard]] bool is_within(ScopeKind kind) const { return count(kind) != 0; }

  [[nodiscard]] bool is_selected(ModuleInfo module) const {
    return (tracing.module_patterns.empty() || module.is_selected) && tracing.steps.contains(step());
  }

  struct Entry {
    ScopeKind kind;
    NameId name = 0;
    const void* token = nullptr;
    bool is_written = true;
    bool moves_data = true;
    bool has_values = false;
    // With a service, `served` is the module or parameter that is recorded instead of the module that the thread is in.
    Service service = Service::kNone;
    ModuleInfo served;
  };

  void open(const Entry& entry, std::span<const std::uint64_t> arguments) {
    if (!has_end(entry.kind)) return entry.is_written ? write_entry(entry, arguments) : void();
    open(entry, entry.service != Service::kNone ? entry.served : origin().module, arguments);
  }

  // The class of the outermost module that the thread has been in last.
  [[nodiscard]] std::string_view root_name() const {
    const std::string_view name = root_ != 0 ? tracing.recorder->name(root_) : "";
    return name.substr(0, name.find('.'));
  }

  // Ranges need not end in the order that they began.
  void close(const void* token, std::span<const std::uint64_t> results = {}, bool has_failed = false) {
    std::size_t index = scopes_.size();
    while (index > 0 && scopes_[index - 1].token != token) --index;
    if (index == 0) return;
    close_modules_from(index);
    end(index - 1, results, has_failed);
  }

  void close_modules() { close_modules_from(0); }

  void begin_anew() {
    while (!scopes_.empty()) {
      scopes_.back().is_written = false;
      end(scopes_.size() - 1, {}, false);
    }
    path_.forget_sites();
    thread = own_thread_id();
  }

  format::Position& position = tracing.recorder->position();
  ThreadId thread = own_thread_id();

 private:
  struct Scope {
    ScopeKind kind;
    const void* token;
    ModuleInfo module;
    NameId operation;
    Service service;
    bool is_written;
    std::uint16_t depth;
    std::uint64_t first_arrival = 0;
    std::int64_t bytes_at_entry = 0;
    std::int64_t outer_peak = 0;

    [[nodiscard]] bool is_module() const { return kind == ScopeKind::kModule || kind == ScopeKind::kBackward; }
  };

  [[nodiscard]] std::size_t count(ScopeKind kind) const {
    return static_cast<std::size_t>(std::ranges::count(scopes_, kind, &Scope::kind));
  }

  // The index after the innermost open operator or range. No module that encloses such a scope can have ended.
  [[nodiscard]] std::size_t first_closable() const {
    std::size_t index = scopes_.size();
    while (index > 0 && scopes_[index - 1].is_module()) --index;
    return index;
  }

  void close_modules_from(std::size_t first) {
    for (std::size_t index = scopes_.size(); index > first; --index) {
      if (scopes_[index - 1].is_module()) end(index - 1, {}, false);
    }
  }

  void open_module(ScopeKind kind, const void* token, ModuleInfo module, std::uint64_t arrival) {
    const bool is_named = module.name != 0;
    if (is_named) root_ = module.name;
    open({kind, module.name, token, is_named && is_selected(module)}, is_named ? module : origin().module, {});
    scopes_.back().first_arrival = arrival;
  }

  void write_entry(const Entry& entry, std::span<const std::uint64_t> arguments) {
    tracing.recorder->enter({{position.module, step(), entry.name, position.depth, position.phase, position.service},
                             thread,
                             site_,
                             entry.kind,
                             entry.moves_data,
                             entry.has_values},
                            arguments);
  }

  void open(const Entry& entry, ModuleInfo module, std::span<const std::uint64_t> arguments) {
    const ScopeKind kind = entry.kind;
    const bool is_operator =
        kind == ScopeKind::kOperator || kind == ScopeKind::kDistributedOperator || kind == ScopeKind::kTriton;
    if (entry.service != Service::kNone || module.name != position.module) position.service = entry.service;
    Scope& scope = scopes_.emplace_back(Scope{kind, entry.token, module, is_operator ? entry.name : position.operation,
                                              position.service, entry.is_written, position.depth});
    position.module = module.name;
    position.operation = scope.operation;
    if (!entry.is_written) return;
    write_entry(entry, arguments);
    ++position.depth;
    MemoryGauge& memory = tensor_memory();
    scope.bytes_at_entry = memory.in_use.load(std::memory_order_relaxed);
    scope.outer_peak = memory.peak.load(std::memory_order_relaxed);
    memory.peak.store(std::max<std::int64_t>(scope.bytes_at_entry, scope.outer_peak > 0 ? 1 : 0),
                      std::memory_order_relaxed);
  }

  void end(std::size_t index, std::span<const std::uint64_t> results, bool has_failed) {
    const Scope scope = scopes_[index];
    scopes_.erase(scopes_.begin() + static_cast<std::ptrdiff_t>(index));
    position.module = scopes_.empty() ? 0 : scopes_.back().module.name;
    position.operation = scopes_.empty() ? 0 : scopes_.back().operation;
    position.service = scopes_.empty() ? Service::kNone : scopes_.back().service;
    position.depth = scopes_.empty() ? 0 : scopes_.back().depth + (scopes_.back().is_written ? 1 : 0);
    if (!scope.is_written) return;
    MemoryGauge& memory = tensor_memory();
    const std::int64_t peak = memory.peak.load(std::memory_order_relaxed);
    memory.peak.store(std::max(peak, scope.outer_peak), std::memory_order_relaxed);
    tracing.recorder->leave(
        {memory.in_use.load(std::memory_order_relaxed) - scope.bytes_at_entry, static_cast<std::uint64_t>(peak), thread,
         scope.depth, static_cast<std::uint8_t>(has_failed ? 1 : 0)},
        results);
  }

  SiteId site_ = 0;
  NameId root_ = 0;
  bool is_in_closure_ = false;
  std::vector<Scope> scopes_;
  CallPath path_;
};

}  // namespace oddrank::ops
