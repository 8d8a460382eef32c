#include "tests/unit/script_logs.h"

#include <fmt/format.h>

#include "launcher/analysis/log_server.h"
#include "launcher/analysis/source_wire.h"
#include "tests/support/log_image.h"

namespace oddrank::test {
namespace {

using format::Lane;

// Writes the kinds of event that communication makes.
struct EventWriter {
  LogImage& image;
  Rank rank;
  int size;
  Nanoseconds time = 0;
  TailBuilder tail = image.tail();

  template <class Body>
  void add(Lane lane, const Body& body) {
    image.add(lane, time, body, tail.finish());
  }
  std::uint32_t add_frames(const RawStack& stack) {
    for (const RawFrame& frame : stack) tail.add_frame({frame.kind, frame.file, frame.function, frame.position});
    return static_cast<std::uint32_t>(stack.size());
  }
  template <class T>
  std::uint32_t add_list(const std::vector<T>& values) {
    tail.add_all(std::span(values));
    return static_cast<std::uint32_t>(values.size());
  }

  void operator()(const event::Identity& event) {
    tail.add_text("job");
    add(Lane::kDefinitions,
        format::Identity{static_cast<std::uint32_t>(rank), static_cast<std::uint32_t>(size), event.flags});
  }
  void operator()(const event::Site& event) {
    add(Lane::kDefinitions, format::Site{event.id, add_frames(event.stack)});
  }
  void operator()(const event::Name& event) {
    tail.add_text(event.text);
    add(Lane::kDefinitions, format::Name{event.id});
  }
  void operator()(event::Type event) {
    event.runs = add_list(event.signature);
    tail.add_text(event.name);
    add<format::Type>(Lane::kDefinitions, event);
  }
  void operator()(event::Group event) {
    event.runs = add_list(event.members);
    tail.add_text(event.name);
    tail.add_text(event.description);
    add<format::Group>(Lane::kDefinitions, event);
  }
  void operator()(const event::Membership& event) {
    tail.add_text(event.name);
    tail.add_text(event.device_identity);
    add<format::Membership>(Lane::kDefinitions, event);
  }
  void operator()(const event::Call& event) {
    for (const event::Operand& operand : event.operands) {
      tail.add(format::Operand{operand.type, static_cast<std::uint16_t>(operand.extents.size()), operand.role, 0,
                               operand.count});
      add_list(operand.extents);
    }
    add<format::Call>(Lane::kCommunication, event);
  }
  void operator()(const event::Done& event) { add<format::Done>(Lane::kCommunication, event); }
  void operator()(event::Wait event) {
    event.calls = add_list(event.ids);
    add<format::Wait>(Lane::kCommunication, event);
  }
  void operator()(event::Launch event) {
    event.predecessors = add_list(event.after);
    add<format::Launch>(Lane::kCommunication, event);
  }
  void operator()(event::Synchronize event) {
    event.launches = add_list(event.ids);
    add<format::Synchronize>(Lane::kCommunication, event);
  }
  void operator()(const event::Resume& event) { add(Lane::kCommunication, event); }
  void operator()(const event::LeaveGroup& event) { add(Lane::kCommunication, event); }
  void operator()(event::Life event) {
    tail.add_text(event.text);
    event.frames = add_frames(event.stack);
    add<format::Life>(Lane::kLife, event);
  }
  void operator()(const event::Gap& gap) { image.lose(Lane::kCommunication, gap.records); }
  void operator()(const auto& /*other*/) { throw std::invalid_argument("this kind of event cannot be written"); }
};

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
      std::visit(EventWriter{image, rank, script.size(), shifted(event.time, offset)}, event.body);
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
