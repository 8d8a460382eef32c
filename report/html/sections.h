// Declares the sections of report.html, each of which has a file of its own.
#pragma once

#include "report/formats.h"
#include "report/html/markup.h"
#include "report/html/page.h"
#include "tracer/reader/notation.h"

namespace oddrank::html {

void add_findings(Markup& page, const Report& report, const Views& views);
void add_grids(Markup& page, const std::vector<Grid>& grids);
void add_waits(Markup& page, const WaitDiagram& diagram);
void add_shardings(Markup& page, const std::vector<Sharding>& shardings);
void add_modules(Markup& page, const ModuleTree& tree);
void add_memory(Markup& page, const Report& report, const std::vector<MemoryChart>& charts);

inline std::string_view class_if(bool condition, std::string_view name) { return condition ? name : ""; }

// SVG does not wrap text.
inline std::string cut_to(std::string text, std::size_t length) {
  if (text.size() <= length) return text;
  while (length > 1 && (text[length - 1] & 0xC0) == 0x80) --length;
  return text.substr(0, length - 1) + "…";
}

}  // namespace oddrank::html
