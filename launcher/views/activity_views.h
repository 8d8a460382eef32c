// Draws the HTML report's views of modules and memory.
#pragma once

#include "launcher/views/subject.h"
#include "report/html/page.h"

namespace oddrank {

// The module tree and the memory charts, from the operators and allocations of a few ranks.
void draw_activity(const PageSubject& subject, html::Views& views);

}  // namespace oddrank
