#include "tracer/reader/operator_trace.h"

#include <fmt/format.h>

#include <algorithm>

#include "tracer/log/selection.h"

namespace oddrank {
namespace {

std::uint64_t key_of(Nanoseconds time, const event::Enter& entry) {
  return mix(mix(time, entry.thread), entry.position.depth);
}

std::string heading_of(ScopeKind kind, const std::string& name, const std::string& arguments) {
  switch (kind) {
    case ScopeKind::kModule: return "[nn.Mod] " + name;
    case ScopeKind::kBackward: return "[nn.Mod (backward)] " + name;
    case ScopeKind::kRegion: return "[region] " + name;
    case ScopeKind::kRange:
    case ScopeKind::kOptimizer: return "[record function] " + arguments;
    case ScopeKind::kCompiledRegion: return "[compiled] " + arguments;
    case ScopeKind::kAnnotation: return "[annotate] " + arguments;
    case ScopeKind::kGradient: return "[gradient] " + name;
    case ScopeKind::kRedistribution: return fmt::format("redistribute_input [{}] ({})", name, arguments);
    case ScopeKind::kTriton: return fmt::format("[triton] {}({})", name, arguments);
    default: return fmt::format("{}({})", name, arguments);
  }
}

}  // namespace

std::string describe_fingerprint(const format::Fingerprint& fingerprint) {
  return fmt::format("hash {:016x}, L1 {:.7g}{}{}", fingerprint.hash, fingerprint.norm,
                     fingerprint.nans != 0 ? fmt::format(", {} NaN", fingerprint.nans) : "",
                     fingerprint.infinities != 0 ? fmt::format(", {} infinite", fingerprint.infinities) : "");
}

void OperatorTrace::add(Event&& event) {
  if (std::holds_alternative<event::Group>(event.body) || std::holds_alternative<event::Membership>(event.body) ||
      dictionary_.absorb({catalog_}, event))
    return;
  if (const auto* fingerprint = std::get_if<event::Fingerprint>(&event.body);
      fingerprint != nullptr && fingerprint->is_taken())
    late_[fingerprint->ticket] = *fingerprint;
  if (std::holds_alternative<event::ActivityGap>(event.body)) {
    has_gap_ = true;
    open_.clear();
  }
  if (auto* entry = std::get_if<event::Enter>(&event.body)) {
    std::vector<std::size_t>& open = open_[entry->thread];
    const bool is_within =
        !open.empty() && (scopes_[open.back()].is_operator() || scopes_[open.back()].is_within_operator);
    if (has_end(entry->kind)) open.push_back(scopes_.size());
    by_time_[key_of(event.time, *entry)] = scopes_.size();
    scopes_.push_back({.entry = std::move(*entry), .time = event.time, .is_within_operator = is_within});
  }
  if (auto* end = std::get_if<event::Leave>(&event.body)) {
    std::vector<std::size_t>& open = open_[end->thread];
    const auto found = std::find_if(open.rbegin(), open.rend(), [&](std::size_t index) {
      return scopes_[index].entry.position.depth == end->depth;
    });
    if (found == open.rend()) return;
    Scope& scope = scopes_[*found];
    scope.duration = event.time - std::min(event.time, scope.time);
    scope.end = std::move(*end);
    open.erase(std::next(found).base());
  }
}

const Scope* OperatorTrace::find(Nanoseconds time, const event::Enter& entry) const {
  const auto found = by_time_.find(key_of(time, entry));
  return found != by_time_.end() ? &scopes_[found->second] : nullptr;
}

ScopeText OperatorTrace::spell(const Scope& scope, arguments::Text::Detail detail) const {
  const auto names = [&](NameId id) -> std::string_view {
    const std::string* name = dictionary_.name(id);
    return name->empty() ? "?" : std::string_view(*name);
  };
  arguments::Text given(scope.entry.arguments, names, detail);
  const auto [positional, keywords] = given.as_arguments();
  ScopeText text{.name = std::string(shown_name(names(scope.entry.position.operation))),
                 .arguments = positional.empty() && !keywords.empty() ? keywords.substr(2) : positional + keywords,
                 .inputs = given.tensors()};
  text.heading = heading_of(scope.entry.kind, text.name, text.arguments);
  if (!scope.end) return text;
  arguments::Text returned(scope.end->results, names, detail);
  text.result = returned.as_result();
  text.outputs = returned.tensors();
  for (arguments::TensorSeen& output : text.outputs) {
    if (const auto late = late_.find(output.ticket); late != late_.end()) output.fingerprint = late->second;
  }
  return text;
}

}  // namespace oddrank
