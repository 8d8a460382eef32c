#include "tests/unit/script_logs.h"

#include <fmt/format.h>

#include "launcher/analysis/log_server.h"
#include "launcher/analysis/source_wire.h"
#include "tests/support/log_image.h"
#include "tests/unit/event_writer.h"

namespace oddrank::test {
namespace {

using format::Lane;

class EncodingSource final : public LogSource {
 public:
  explicit EncodingSource(std::vector<std::filesystem::path> folders)
      : logs_(std::move(folders), LogServer::Time::kPostMortem) {}
  void ask(Request request) override { logs_.ask(wire::decode<Request>(wire::encode(request))); }
  Reply answer() override { return wire::decode<Reply>(wire::encode(logs_.answer())); }

 private:
  LogServer logs_;
};

}  // namespace

ScriptLogs::ScriptLogs(const Script& script, std::int64_t skew) : script_(script) {
  std::string name = std::filesystem::temp_directory_path() / "oddrank-test-XXXXXX";
  folder_ = mkdtemp(name.data());
  job_.host = "host0";
  for (Rank rank = 0; rank < script.size(); ++rank) {
    const std::int64_t offset = skew * rank;
    LogImage image(fmt::format("host{}", rank), shifted(kSecond, offset), shifted(1'000'000 * kSecond, -offset));
    for (const Event& event : script.events_of(rank))
      std::visit(EventWriter<LogImage>{image, rank, script.size(), shifted(event.time, offset)}, event.body);
    std::filesystem::create_directory(file_of(rank).parent_path());
    image.write(file_of(rank));
    job_.observations[file_of(rank).filename()] = script.observation_of(rank);
    if (skew == 0) job_.clock_offsets[file_of(rank).filename()] = 0;
  }
}

ScriptLogs::~ScriptLogs() { std::filesystem::remove_all(folder_); }

std::filesystem::path ScriptLogs::file_of(Rank rank) const {
  return folder_ / std::to_string(rank) / fmt::format("rank-{}.oddlog", rank);
}

Diagnosis ScriptLogs::diagnose(Stop stop, Depth depth, int sources) const {
  std::list<EncodingSource> owned;
  Examination examination{{}, job_, depth};
  for (int source = 0; source < sources; ++source) {
    std::vector<std::filesystem::path> folders;
    for (Rank rank = source; rank < script_.size(); rank += sources) folders.push_back(file_of(rank).parent_path());
    examination.sources.push_back(&owned.emplace_back(folders));
  }
  LogSet logs = load_run(examination);
  NoSymbols symbols;
  return oddrank::diagnose(logs.attempts().front().state, {stop, script_.now() + 30 * kSecond, {}}, symbols);
}

}  // namespace oddrank::test
