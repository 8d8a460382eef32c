// Answers requests for listings, scans, excerpts and stacks from the logs in this host's folders.
#pragma once

#include <map>
#include <memory>

#include "launcher/analysis/log_source.h"
#include "launcher/analysis/scanned_log.h"
#include "launcher/base/parallel.h"
#include "launcher/base/progress.h"
#include "launcher/runs/log_finder.h"
#include "launcher/runs/rank_process.h"
#include "tracer/reader/packer.h"

namespace oddrank {

// The log source for the logs that this process can see.
class LogServer final : public LogSource {
 public:
  // While a job runs, its processes are watched, and logs that other hosts are still writing are left to them.
  enum class Time : std::uint8_t { kLive, kPostMortem };

  LogServer(std::vector<std::filesystem::path> folders, Time time, ProgressLine* progress = nullptr)
      : finder_(std::move(folders)), time_(time), progress_(progress) {}

  // Finds new logs, and looks at their processes. Throws NewerLogFormat.
  void refresh();
  void add_folder(const std::filesystem::path& folder) { finder_.add_folder(folder); }
  // Takes the logs of other hosts for this host's own, as when containers share a folder and a clock.
  void follow_foreign_logs(bool follows) { follows_foreign_logs_ = follows; }
  [[nodiscard]] Backlog measure_backlog();
  [[nodiscard]] const std::vector<RankLog*>& logs() const { return order_; }
  [[nodiscard]] bool has_living_ranks() const;
  [[nodiscard]] const std::vector<std::string>& problems() const { return finder_.problems(); }
  // Readable when a rank has died.
  [[nodiscard]] int descriptor() const { return deaths_.descriptor(); }
  // Notes that another host's log has been brought here, so that it is found anew.
  void expect(const std::string& name) { finder_.forget(name); }

  // Throws NewerLogFormat.
  Reply serve(Request request);

  void ask(Request request) override { request_ = std::move(request); }
  Reply answer() override { return serve(std::move(request_)); }
  [[nodiscard]] const LogReader* reader(const std::string& name) const override { return &logs_.at(name).reader; }
  [[nodiscard]] std::optional<std::int64_t> clock_offset() const override {
    return time_ == Time::kLive ? std::optional<std::int64_t>(0) : std::nullopt;
  }

 private:
  // What is kept of a log between the examinations of a running job.
  struct Followed {
    format::FileHeader listed{};
    std::shared_ptr<Bookmark> bookmark = std::make_shared<Bookmark>();
    bool is_complete = false;  // its process had gone when it was last listed
  };

  // While the job runs, the other cores are its ranks'.
  template <class Work>
  void in_turn_or_parallel(std::size_t count, const Work& work) const {
    if (time_ == Time::kPostMortem) return in_parallel(count, work);
    for (std::size_t index = 0; index < count; ++index) work(index);
  }
  [[nodiscard]] bool is_own(const RankLog& log) const;
  Reply reply_to(request::List request);
  Reply reply_to(const request::Scan& request);
  Reply reply_to(request::Excerpt& request);
  Reply reply_to(const request::Fetch& request);
  Reply reply_to(const request::Sample& request);

  LogFinder finder_;
  Time time_;
  ProgressLine* progress_;
  std::map<std::string, RankLog> logs_;
  std::vector<RankLog*> order_;
  std::map<const RankLog*, Followed> followed_;
  bool follows_foreign_logs_ = false;
  DeathWatch deaths_;
  Request request_;
  Plan plan_;
  std::vector<std::unique_ptr<ScannedLog>> scanned_;
  std::optional<LogPacker> packer_;
};

}  // namespace oddrank
