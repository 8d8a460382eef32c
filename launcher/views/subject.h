// Says which finding, attempt and ranks the HTML report's views show.
#pragma once

#include <set>

#include "launcher/runs/log_set.h"
#include "report/report.h"

namespace oddrank {

// What the page's views are about: the first finding, and the attempt that it was made in.
struct PageSubject {
  const Report& report;
  const Attempt& attempt;
  const Finding* finding = nullptr;
  std::set<Rank> culprits;
  // The ranks that have logs, the most telling first: culprits and their peers in turn, and then the rest.
  Ranks ranks;
};

}  // namespace oddrank
