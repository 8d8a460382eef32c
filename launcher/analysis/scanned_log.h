// Holds one log as it was at one moment, which is first scanned into digests and then handed out as an excerpt.
#pragma once

#include "aggregator/digests/excerpt.h"
#include "launcher/analysis/log_source.h"
#include "tracer/reader/reader.h"

namespace oddrank {

class ScannedLog {
 public:
  ScannedLog(const LogReader& log, const request::Scan::Log& request);

  BlockDigests scan();
  // The plan must outlive this object, and be the same in every call.
  Parts::Part next_part(const Plan& plan, bool is_whole, std::size_t bytes);

 private:
  struct Marked {
    LogReader::Position begin;
    std::uint64_t end;
    StretchIndex index;
  };

  // False once the lane is done with.
  bool add_communication(const LogFile& file, const LogReader::StretchSink& sink);

  LogReader reader_;
  request::Scan::Log request_;
  IdHashes ids_;
  CallId last_call_ = 0;
  std::vector<Marked> stretches_;
  std::size_t next_stretch_ = 0;
  std::optional<Excerpter> excerpter_;
};

}  // namespace oddrank
