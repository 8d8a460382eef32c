#include "launcher/snapshots/snapshot_file.h"

#include <fmt/format.h>

#include <fstream>

#include "launcher/base/console.h"
#include "launcher/runs/run_folder.h"
#include "report/json_text.h"
#include "tracer/base/node_folder.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

constexpr int kSnapshotVersion = 1;

std::vector<Frame> stack_from(const Json& frames) {
  std::vector<Frame> stack;
  for (const Json& frame : frames) {
    const bool has_line = !frame.at("file").is_null();
    stack.push_back({has_line ? frame.at("file") : "", has_line ? frame.at("line").get<int>() : 0, frame.at("function"),
                     frame.value("binary", ""), frame.value("offset", std::uint64_t{0}), frame.at("user_code")});
  }
  return stack;
}

RankSnapshot rank_from(const Json& json) {
  RankSnapshot rank{json.at("rank"),      json.at("process"), json.at("host"),      {},
                    json.at("moved"),     json.at("at_work"), json.at("suspended"), {},
                    json.at("gil_holder")};
  for (const Json& frames : json.at("threads")) rank.threads.push_back(stack_from(frames));
  for (const Json& blockage : json.at("awaits"))
    rank.blockages.push_back({blockage.at("what"), blockage.at("subject")});
  return rank;
}

void merge_file(const fs::path& file, Snapshot& all, std::map<Rank, fs::path>& origins) {
  std::ifstream stream(file);
  const Json json = Json::parse(stream);
  if (json.at("version") > kSnapshotVersion)
    throw UsageError(fmt::format("{} is in a newer format. Upgrade oddrank", file.string()));
  const int world_size = json.at("world_size");
  const auto claim = [&](Rank rank) {
    if (rank < 0 || rank >= world_size || world_size > static_cast<int>(kMaxWorldSize))
      throw UsageError(fmt::format("{} is damaged: it has a rank {} of {}", file.string(), rank, world_size));
    if (const auto [first, is_new] = origins.emplace(rank, file); !is_new)
      throw UsageError(fmt::format("rank {} is in both {} and {}. Name the stacks of one job", rank,
                                   first->second.string(), file.string()));
  };
  const bool is_first = origins.empty();
  for (const Json& rank : json.at("ranks")) claim(all.ranks.emplace_back(rank_from(rank)).rank);
  for (const Json& rank : json.at("gone")) claim(all.gone.emplace_back(rank));
  for (const Json& note : json.at("notes")) all.notes.push_back(note);
  all.world_size = std::max(all.world_size, world_size);
  all.watched =
      is_first ? json.at("watched").get<Nanoseconds>() : std::min(all.watched, json.at("watched").get<Nanoseconds>());
  all.has_timed_out = json.at("timed_out") && (is_first || all.has_timed_out);
  all.command = json.at("command");
  all.directory = json.at("directory");
}

}  // namespace

void store_snapshot(const Snapshot& snapshot, const fs::path& folder) {
  Json ranks = Json::array();
  for (const RankSnapshot& rank : snapshot.ranks) {
    Json threads = Json::array();
    for (const std::vector<Frame>& stack : rank.threads) threads.push_back(stack_to_json(stack));
    Json awaits = Json::array();
    for (const auto& [what, subject] : rank.blockages)
      awaits.push_back({{"what", static_cast<int>(what)}, {"subject", subject}});
    ranks.push_back({{"rank", rank.rank},
                     {"process", rank.process},
                     {"host", rank.host},
                     {"moved", rank.has_moved},
                     {"at_work", rank.is_at_work},
                     {"suspended", rank.is_suspended},
                     {"gil_holder", rank.gil_holder},
                     {"awaits", awaits},
                     {"threads", threads}});
  }
  const Json json{{"version", kSnapshotVersion},
                  {"world_size", snapshot.world_size},
                  {"watched", snapshot.watched},
                  {"timed_out", snapshot.has_timed_out},
                  {"command", snapshot.command},
                  {"directory", snapshot.directory},
                  {"gone", snapshot.gone},
                  {"notes", snapshot.notes},
                  {"ranks", ranks}};
  const fs::path file = folder / fmt::format("stacks-{}-{}.json", host_for_file_names(), snapshot.ranks.front().rank);
  if (!RunFolder::write(file, dump(json))) throw UsageError("choose another folder with --out");
}

std::optional<Snapshot> load_snapshots(const std::vector<std::string>& paths) {
  std::set<fs::path> files;
  const auto consider = [&](const fs::path& file) {
    if (file.filename().string().starts_with("stacks-") && file.extension() == ".json" && fs::is_regular_file(file))
      files.insert(file);
  };
  for (const std::string& path : paths) {
    consider(path);
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) consider(entry.path());
  }
  Snapshot all;
  std::map<Rank, fs::path> origins;
  for (const fs::path& file : files) {
    try {
      merge_file(file, all, origins);
    } catch (const Json::exception& error) {
      throw UsageError(
          fmt::format("{} cannot be read as the stacks that `oddrank attach` wrote: {}", file.string(), error.what()));
    }
  }
  return all.ranks.empty() ? std::nullopt : std::optional(std::move(all));
}

}  // namespace oddrank
