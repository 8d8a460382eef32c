#pragma once

#include <set>
#include <string>

#include "report/report.h"

namespace oddrank {

// Tells the user of findings while the job runs on, each once.
class Notices {
 public:
  // A stall at a place already shown is shown again only when asked to, as it grows longer.
  void show(const Report& report, bool with_stalls, bool repeat_stalls);

 private:
  std::set<std::string> shown_;
};

}  // namespace oddrank
