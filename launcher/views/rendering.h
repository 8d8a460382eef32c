// Renders a report in the format that the user names.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "launcher/views/html_report.h"
#include "report/formats.h"

namespace oddrank {

struct Format {
  std::string_view name;
  std::string_view file;  // in the run's folder; empty if `oddrank run` writes none
  std::string (*render)(const Report&, const RenderOptions&);
  bool reads_logs = false;
};

inline constexpr std::array kFormats{
#define FORMAT(name, file) Format{#name, file, render_##name},
#include "report/formats.def"
#undef FORMAT
    Format{"html", "report.html", [](const Report& report, const RenderOptions&) { return html_report(report); }, true},
};

// `format` is a name in kFormats.
std::string render(const Report& report, std::string_view format, bool use_colour = false);

}  // namespace oddrank
