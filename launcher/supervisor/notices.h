// Tells the user of findings while the job runs on, each once.
#pragma once

#include <set>
#include <string>

#include "report/report.h"

namespace oddrank {

class Notices {
 public:
  // A stall at a place already shown is shown again only when asked to, as it grows longer.
  void show(const Report& report, bool with_stalls, bool repeat_stalls);
  // Shows a hang that something might still end. Its findings are notes, since nothing is proved.
  void show_doubtful(Report report);
  // Holds the report back until `time`, and then shows its lasting findings, and those of worlds that were stopped.
  void show_later(Report report, Nanoseconds time);
  void show_due(Nanoseconds now);

 private:
  std::set<std::string> shown_;
  std::optional<Report> held_;
  Nanoseconds due_ = 0;
};

}  // namespace oddrank
