// Draws the HTML report's views of calls: the grids of collectives, and the diagram of waits.
#pragma once

#include "launcher/views/recent_calls.h"
#include "report/html/page.h"

namespace oddrank {

// Ranks against collectives, for the groups that matter most.
void draw_grids(const PageSubject& subject, const RecentCalls& recent, html::Views& views);

// Where the ranks stood when their logs ended. Empty unless the job broke or stalled.
html::WaitDiagram draw_waits(const PageSubject& subject, const RecentCalls& recent);
// Draws the finding's cycle, which is all that can be drawn without logs.
html::WaitDiagram draw_cycle(const Report& report, const Finding& finding);

}  // namespace oddrank
