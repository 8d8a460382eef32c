// One rank's operators and other scopes, each joined to its end and to fingerprints that came later.
#pragma once

#include <map>

#include "tracer/log/argument_text.h"
#include "tracer/reader/dictionary.h"

namespace oddrank {

struct Scope {
  event::Enter entry;
  Nanoseconds time = 0;
  std::optional<event::Leave> end;
  Nanoseconds duration = 0;
  bool is_within_operator = false;

  // Whether the scope computes values. Views and allocations do not, and eager and compiled code differ in them.
  [[nodiscard]] bool computes() const {
    return (entry.kind == ScopeKind::kOperator || entry.kind == ScopeKind::kTriton) && entry.moves_data != 0;
  }

  [[nodiscard]] bool is_operator() const {
    return entry.kind == ScopeKind::kOperator || entry.kind == ScopeKind::kDistributedOperator ||
           entry.kind == ScopeKind::kTriton;
  }
};

struct ScopeText {
  std::string name;
  std::string arguments;
  std::string result;
  std::string heading;  // "aten::t(t: f32[4, 4])", "[nn.Mod] Net.l1"
  std::vector<arguments::TensorSeen> inputs;
  std::vector<arguments::TensorSeen> outputs;
};

// "hash 9f3c0e1d22b4a870, L1 12.5", with the counts of what is not finite.
std::string describe_fingerprint(const format::Fingerprint& fingerprint);

class OperatorTrace {
 public:
  // Adds an event of a scope or a fingerprint, or the definition of a name or a site. Other events are ignored.
  void add(Event&& event);

  [[nodiscard]] const std::vector<Scope>& scopes() const { return scopes_; }
  // The scope that began with this entry at this time, or null if the trace does not hold it.
  [[nodiscard]] const Scope* find(Nanoseconds time, const event::Enter& entry) const;
  [[nodiscard]] ScopeText spell(const Scope& scope,
                                arguments::Text::Detail detail = arguments::Text::Detail::kAll) const;
  [[nodiscard]] const Dictionary& dictionary() const { return dictionary_; }
  // Whether the trace's beginning has been overwritten.
  [[nodiscard]] bool has_gap() const { return has_gap_; }

 private:
  Catalog catalog_;
  Dictionary dictionary_;
  std::vector<Scope> scopes_;
  std::map<ThreadId, std::vector<std::size_t>> open_;
  std::unordered_map<std::uint64_t, std::size_t> by_time_;
  std::unordered_map<std::uint64_t, format::Fingerprint> late_;
  bool has_gap_ = false;
};

}  // namespace oddrank
