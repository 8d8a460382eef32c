// Holds a window of one log, which is first scanned into digests and then handed out as an excerpt.
#pragma once

#include "aggregator/digests/excerpt.h"
#include "launcher/analysis/log_source.h"
#include "tracer/reader/reader.h"

namespace oddrank {

// A loop takes no room in the ring, so this stands in for the ring's end where each of its records has to be read.
inline constexpr std::uint64_t kMostSpeltOut = 8'000'000;

// Where the last window of a log ended. It only saves time: a scan can begin anywhere without it.
struct Bookmark {
  std::array<LogReader::Position, format::kLanesInUse> positions{};
  std::optional<IdHashes> ids;
  LogReader::Position ids_end;
};

class ScannedLog {
 public:
  // The window ends where `log` was last frozen.
  ScannedLog(const LogReader& log, const request::Scan::Log& request, std::shared_ptr<Bookmark> bookmark);

  // Without a scan, the excerpt has every call.
  BlockDigests scan();
  // The plan must outlive this object, and be the same in every call.
  Parts::Part next_part(const Plan& plan, bool is_whole, std::size_t bytes);

 private:
  // A stretch of the communication lane, or turns of a loop, or records that there is no time to read.
  struct Marked {
    LogReader::Position begin;
    std::uint64_t end;
    StretchIndex index;
    std::unique_ptr<Turns> turns;
    bool is_dropped = false;
  };

  void go_to_start(const LogFile& file);
  void learn_ids(const LogFile& file);
  void pass_loop(const LogFile& file, const Loop& loop, DigestScanner& scanner);
  // False once the lane is done with.
  bool add_communication(const LogFile& file, const LogReader::StretchSink& sink);
  void add_turns(const LogFile& file, const Marked& marked, const LogReader::StretchSink& sink);
  void drop_up_to(const LogFile& file, std::uint64_t record, const LogReader::StretchSink& sink);
  [[nodiscard]] std::uint64_t next_record() const { return reader_.position(format::Lane::kCommunication).next_record; }

  LogReader reader_;
  Reach from_;
  Nanoseconds cutoff_;
  std::optional<ClockId> clock_;
  std::shared_ptr<Bookmark> bookmark_;
  std::optional<Reach> start_;  // beyond `from_` where the rings have overwritten that
  bool is_scanned_ = false;
  ScannedCalls calls_;
  std::vector<Marked> stretches_;
  std::size_t next_stretch_ = 0;
  std::uint64_t spelt_out_ = 0;  // records of loops, in this pass
  std::size_t pauses_read_ = 0;
  std::unique_ptr<Excerpter> excerpter_;
};

}  // namespace oddrank
