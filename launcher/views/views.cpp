#include "launcher/views/views.h"

namespace oddrank {

int export_timeline(const ExportOptions& /*options*/) { return 2; }
std::string html_report(const Report& /*report*/) { return ""; }

}  // namespace oddrank
