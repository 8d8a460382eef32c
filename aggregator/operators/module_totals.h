// Adds up what each module did on each rank. A module's totals include those of the modules within it.
#pragma once

#include <map>
#include <set>

#include "tracer/log/selection.h"
#include "tracer/reader/operator_trace.h"

namespace oddrank {

// The larger of what the rank gives and what it gets.
std::uint64_t bytes_moved(const Call& call);

struct ModuleTotals {
  struct Traffic {
    std::uint64_t calls = 0;
    std::uint64_t bytes = 0;
  };

  std::uint64_t operators = 0;
  Nanoseconds time = 0;
  std::uint64_t peak_bytes = 0;
  std::map<std::string, Traffic> collectives;  // by "all_reduce on group tp"
  // Placements and redistributions are the module's own, without those of the modules within it.
  std::set<std::string> placements;
  std::map<std::string, std::uint64_t> redistributions;
};

struct ModuleRow {
  std::string name;  // empty for the whole rank
  std::map<Phase, std::map<Rank, ModuleTotals>> phases;
};

class ModuleTable {
 public:
  ModuleTable(NumberSet steps, std::vector<std::string> patterns)
      : steps_(std::move(steps)), patterns_(std::move(patterns)) {}

  void add(Rank rank, const OperatorTrace& trace);
  // The caller must skip calls that lie beneath another call, or they are counted twice.
  void add(const Call& call);

  // Each module after the one that contains it, and otherwise in the order first seen.
  [[nodiscard]] std::vector<const ModuleRow*> rows() const;

 private:
  // The module's row and those around it, innermost first.
  const std::vector<std::size_t>& rows_of(const std::string& name);

  NumberSet steps_;
  std::vector<std::string> patterns_;
  std::vector<ModuleRow> rows_;
  std::map<std::string, std::vector<std::size_t>> chains_;
};

}  // namespace oddrank
