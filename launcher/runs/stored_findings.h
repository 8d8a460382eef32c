// Turns findings into JSON and back, for job.json to keep those whose calls the logs no longer hold.
#pragma once

#include "aggregator/result/finding.h"
#include "report/json_text.h"

namespace oddrank {

Json store_findings(std::vector<Finding> findings);
// Throws Json::exception. A finding of a kind that this release does not know is left out.
std::vector<Finding> restore_findings(const Json& json);

}  // namespace oddrank
