// Renders report.html, and defines the views beside its findings. Ranks that behaved alike arrive already folded.
#pragma once

#include <map>

#include "report/report.h"

namespace oddrank::html {

struct Excerpt {
  int first_line = 1;
  std::vector<std::string> lines;
};

enum class CellState : std::uint8_t { kUnknown, kAbsent, kUnfinished, kFailed, kMade };

struct Grid {
  struct Cell {
    CellState state = CellState::kUnknown;
    Op op = Op::kBarrier;
    std::string text;
    bool is_odd = false;
  };
  struct Row {
    Ranks ranks;
    bool is_culprit = false;
    std::vector<Cell> cells;
    std::string remark;  // shown instead of cells
  };

  std::string group;
  int members = 0;
  std::vector<std::uint64_t> call_numbers;
  std::optional<std::uint64_t> call_of_finding;
  std::vector<Row> rows;
};

struct WaitDiagram {
  struct Node {
    Ranks ranks;
    std::string activity;
    std::string place;
    bool is_culprit = false;
  };
  struct Edge {
    std::size_t from;
    std::size_t to;
    bool is_mismatch;  // the awaited rank has arrived, with a call that does not fit
  };

  std::vector<Node> nodes;
  std::vector<Edge> edges;
  std::size_t ranks_left_out = 0;
};

struct Sharding {
  struct Piece {
    Ranks ranks;
    std::vector<format::Axis> axes;
    bool is_culprit = false;
  };
  // The tensor as some of the ranks describe it.
  struct Account {
    std::string description;
    Ranks ranks;
    std::vector<Piece> pieces;
  };

  std::string title;
  bool is_of_finding = false;
  std::vector<Account> accounts;
};

struct ModuleTree {
  struct Use {
    std::uint32_t calls = 0;
    Nanoseconds forward = 0;
    Nanoseconds backward = 0;
    std::optional<Phase> unfinished;  // the pass that it was in when its log ended
  };
  struct Row {
    std::string name;
    int depth = 0;
    std::vector<Use> uses;  // one for each rank
  };

  Ranks ranks;
  bool is_first_culprit = false;
  std::optional<std::uint32_t> step;
  std::optional<std::string> module_of_finding;
  std::vector<Row> rows;
};

struct MemoryChart {
  struct Point {
    Nanoseconds time;  // since the rank began
    std::uint64_t bytes;
  };
  struct Line {
    Pool pool;
    std::vector<Point> points;
  };

  Rank rank = 0;
  std::optional<int> device;  // nothing for the host
  bool is_culprit = false;
  std::vector<Line> lines;
};

struct Views {
  std::map<std::pair<std::string, int>, Excerpt> excerpts;  // by file and line
  std::vector<Grid> grids;
  WaitDiagram waits;
  std::vector<Sharding> shardings;
  ModuleTree modules;
  std::vector<MemoryChart> memory;
  // What the views leave out.
  std::vector<std::string> notes;
};

std::string render_page(const Report& report, const Views& views);

}  // namespace oddrank::html
