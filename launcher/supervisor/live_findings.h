#pragma once

#include <vector>

#include "report/report.h"

namespace oddrank {

// Faults that were found while the job ran, and whose calls may have been overwritten by its end.
class LiveFindings {
 public:
  void remember(const Report& report);
  // Puts back those that the report lacks, in place of what the digests alone could say of them.
  void restore(Report& report) const;

 private:
  std::vector<Finding> findings_;
};

}  // namespace oddrank
