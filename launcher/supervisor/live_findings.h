// Keeps the faults that were found while the job ran, since their calls may be overwritten by its end.
#pragma once

#include <vector>

#include "report/report.h"

namespace oddrank {

class LiveFindings {
 public:
  void remember(const Report& report);
  // Puts back the findings that the report lacks, in place of what the digests alone could say of them.
  void restore(Report& report) const;

 private:
  std::vector<Finding> findings_;
};

}  // namespace oddrank
