// Tells the user of findings while the job runs on, each once.
#pragma once

#include <set>
#include <string>

#include "launcher/supervisor/alerts.h"

namespace oddrank {

class Notices {
 public:
  explicit Notices(Alerts& alerts) : alerts_(alerts) {}

  // A stall at a place already shown is shown again only when asked to, as it grows longer.
  void show(const Report& report, bool with_stalls, bool repeat_stalls);
  // Shows a hang that something might still end. Its findings are notes, since nothing is proved.
  void show_doubtful(Report report);
  // Shows the lasting findings, stragglers, and those of worlds that were stopped. They are held back until `time`,
  // since the ranks that have yet to get there may change who is blamed.
  void show_later(Report report, Nanoseconds time);
  void show_due(Nanoseconds now);

 private:
  [[nodiscard]] bool is_new(const Finding& finding) const;

  Alerts& alerts_;
  std::set<std::string> shown_;
  std::optional<Report> held_;
  Nanoseconds due_ = 0;
};

}  // namespace oddrank
