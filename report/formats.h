// Declares the report's formats, and the phrases that they share.
#pragma once

#include <string>

#include "report/report.h"
#include "report/source_tree.h"

namespace oddrank {

struct RenderOptions {
  bool use_colour = false;
  SourceTree tree{{}, {}};
};

#define FORMAT(name, file) std::string render_##name(const Report& report, const RenderOptions& options = {});
#include "report/formats.def"
#undef FORMAT

// The parts of the text report, for other formats and for notices. All are printable.
std::string render_finding(const Report& report, const Finding& finding, bool use_colour = false);
// One line, with the fields that the finding has in report.json.
std::string render_json_line(const Report& report, const Finding& finding, double unix_time);
// The verdict and the lines below it.
std::string render_verdict(const Report& report, bool use_colour = false);
std::string summarise(const Report& report);
// "train.py:41"
std::string describe_place(const Report& report, const Frame& frame);
// "step 7, group default, call #58"
std::string describe_context(const Report& report, const Finding& finding);
// "rank 1: barrier"
std::string describe_location(const Location& location);

}  // namespace oddrank
