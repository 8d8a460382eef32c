#include "launcher/runs/job_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "launcher/runs/stored_findings.h"
#include "report/json_text.h"
#include "tracer/reader/reader.h"

namespace oddrank {
namespace {

constexpr int kVersion = 1;
constexpr std::uintmax_t kLargestFile = 256U << 20;

Json to_json(const Observation& observation) {
  Json json{{"gone", observation.is_gone}, {"gone_at", observation.gone_at}, {"suspended", observation.is_suspended}};
  if (observation.was_read_whole) json["read_whole"] = true;
  if (observation.met_oom_killer) json["oom_killer"] = true;
  if (const std::optional<Situation>& stopped = observation.stopped)
    json["stopped"] = {
        {"end", name_in(kStopNames, stopped->stop)}, {"end_time", stopped->now}, {"standstill", stopped->standstill}};
  if (!observation.native_sample) return json;
  Json threads = Json::array();
  for (const auto& [thread, stack] : observation.native_sample->threads) {
    Json frames = Json::array();
    for (const RawFrame& frame : stack)
      frames.push_back({{"binary", frame.file}, {"build_id", frame.function}, {"offset", frame.position}});
    threads.push_back({{"thread", thread}, {"frames", frames}});
  }
  json["sample"] = {{"time", observation.native_sample->time}, {"threads", threads}};
  for (const auto& [what, subject] : observation.native_sample->blockages)
    json["sample"]["awaits"].push_back({{"what", static_cast<int>(what)}, {"subject", subject}});
  return json;
}

std::optional<Situation> situation_from(const Json& json) {
  const auto* stop = std::ranges::find(kStopNames, json.at("end").get<std::string>());
  if (stop == kStopNames.end()) return std::nullopt;
  return Situation{static_cast<Stop>(stop - kStopNames.begin()), json.at("end_time"), std::nullopt,
                   json.value("standstill", Nanoseconds{0})};
}

Observation observation_from(const Json& json) {
  Observation observation{.is_gone = json.at("gone"),
                          .gone_at = json.at("gone_at"),
                          .is_suspended = json.at("suspended"),
                          .met_oom_killer = json.value("oom_killer", false)};
  observation.was_read_whole = json.value("read_whole", false);
  if (json.contains("stopped")) observation.stopped = situation_from(json.at("stopped"));
  if (!json.contains("sample")) return observation;
  StackSample& sample = observation.native_sample.emplace();
  sample.time = json.at("sample").at("time");
  for (const Json& blockage : json.at("sample").value("awaits", Json::array()))
    sample.blockages.push_back({blockage.at("what"), blockage.at("subject")});
  for (const Json& thread : json.at("sample").at("threads")) {
    RawStack& stack = sample.threads[thread.at("thread")];
    for (const Json& frame : thread.at("frames"))
      stack.push_back({FrameKind::kNative, frame.at("binary"), frame.at("build_id"), frame.at("offset")});
  }
  return observation;
}

Json to_json(const JobOutage& outage) {
  return {
      {"host", outage.host},         {"ranks", outage.ranks}, {"began", outage.began},          {"ended", outage.ended},
      {"closed", outage.was_closed}, {"job", outage.job},     {"world_size", outage.world_size}};
}

JobOutage outage_from(const Json& json) {
  return {{json.at("host"), json.at("ranks"), json.at("began"), json.at("ended"), json.at("closed")},
          json.at("job"),
          json.at("world_size")};
}

template <class T>
std::optional<T> optional_from(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<T>());
}

}  // namespace

std::optional<Situation> JobFile::stop_of(const std::string& log) const {
  const auto found = observations.find(log);
  return found != observations.end() ? found->second.stopped : std::nullopt;
}

std::string JobFile::to_text() const {
  Json logs = Json::object();
  for (const auto& [name, observation] : observations)
    logs.get_ref<Json::object_t&>().emplace_back(name, to_json(observation));
  Json lost = Json::array();
  for (const JobOutage& outage : outages) lost.push_back(to_json(outage));
  return dump({{"version", kVersion},
               {"command", command},
               {"directory", directory},
               {"level", or_null(level)},
               {"end", name_in(kStopNames, situation.stop)},
               {"end_time", situation.now},
               {"exit_status", or_null(situation.exit_status)},
               {"host", host},
               {"spans_nodes", spans_nodes},
               {"local_folder", local_folder},
               {"clock_offsets", clock_offsets},
               {"outages", lost},
               {"libraries", libraries},
               {"expected_ranks", expected_ranks},
               {"wrapped_launches", wrapped_launches},
               {"findings", store_findings(findings)},
               {"logs", logs}},
              1);
}

std::optional<JobFile> JobFile::read(const std::filesystem::path& file) {
  std::error_code error;
  if (std::filesystem::file_size(file, error) > kLargestFile) return std::nullopt;
  try {
    std::ifstream stream(file);
    // An ordered object would search all its keys for each new one, and there is a key for each rank.
    const Json json = nlohmann::json::parse(stream);
    if (const int version = json.at("version"); version > kVersion) {
      throw NewerLogFormat(fmt::format("{} is in format {}, and this oddrank reads up to format {}. Upgrade oddrank",
                                       file.string(), version, kVersion));
    }
    std::optional<Situation> situation = situation_from(json);
    if (!situation) return std::nullopt;
    situation->exit_status = optional_from<int>(json.at("exit_status"));
    JobFile record{json.at("command"), json.at("directory"), optional_from<std::string>(json.at("level")), *situation};
    for (const auto& [name, observation] : json.at("logs").items())
      record.observations[name] = observation_from(observation);
    record.host = json.value("host", "");
    record.libraries = json.value("libraries", record.libraries);
    record.expected_ranks = json.value("expected_ranks", 0);
    record.wrapped_launches = json.value("wrapped_launches", record.wrapped_launches);
    record.findings = restore_findings(json.value("findings", Json::array()));
    record.spans_nodes = json.value("spans_nodes", false);
    record.local_folder = json.value("local_folder", "");
    record.clock_offsets = json.value("clock_offsets", record.clock_offsets);
    for (const Json& outage : json.value("outages", Json::array())) record.outages.push_back(outage_from(outage));
    return record;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace oddrank
