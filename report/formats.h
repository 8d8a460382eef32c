#pragma once

#include <string>

#include "report/report.h"
#include "report/source_tree.h"

namespace oddrank {

std::string render_text(const Report& report, bool use_colour = false);
std::string render_json(const Report& report);
std::string render_junit(const Report& report);
std::string render_markdown(const Report& report);
std::string render_sarif(const Report& report, const SourceTree& tree);
// Workflow commands, which GitHub Actions turns into annotations.
std::string render_github(const Report& report, const SourceTree& tree);

// The parts of the text report, for other formats and for notices. All are printable.
std::string render_finding(const Report& report, const Finding& finding, bool use_colour = false);
std::string summarise(const Report& report);
// "train.py:41"
std::string describe_place(const Report& report, const Frame& frame);
// "step 7, group default, call #58"
std::string describe_context(const Report& report, const Finding& finding);
// "rank 1: barrier"
std::string describe_location(const Location& location);

}  // namespace oddrank
