#include "tests/unit/script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <sstream>
#include <utility>

namespace oddrank::test {
namespace {

constexpr ThreadId kThread = 1;
constexpr std::array<std::pair<std::string_view, std::uint64_t>, 3> kTypes{{{"f32", 4}, {"i32", 4}, {"f64", 8}}};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

template <class Names, class Projection = std::identity>
std::size_t index_in(const Names& names, std::string_view name, Projection projection = {}) {
  const auto found = std::ranges::find(names, name, projection);
  if (found == names.end()) throw std::invalid_argument(fmt::format("unknown word '{}'", name));
  return static_cast<std::size_t>(found - names.begin());
}

event::Operand parse_operand(const std::string& word) {
  const std::size_t type = word.find(':') + 1;
  const std::size_t open = word.find('[');
  event::Operand operand{type != 0 ? static_cast<Role>(index_in(kRoleNames, word.substr(0, type - 1))) : Role::kData};
  operand.type =
      1 + static_cast<TypeId>(index_in(kTypes, word.substr(type, open - type), [](auto entry) { return entry.first; }));
  operand.count = 1;
  for (const std::string& extent : split(word.substr(open + 1, word.size() - open - 2), ',')) {
    operand.count *= operand.extents.emplace_back(std::stoll(extent));
  }
  return operand;
}

}  // namespace

struct Script::Line {
  std::vector<std::string> words;
  std::map<std::string, std::string> options;
  int number = 1;

  [[nodiscard]] bool has(std::string_view word) const { return std::ranges::count(words, word) != 0; }
  [[nodiscard]] std::string get(const std::string& key, const char* fallback) const {
    return options.contains(key) ? options.at(key) : fallback;
  }
  [[nodiscard]] RawStack stack() const {
    return {{FrameKind::kPython, "/job/train.py", "main", static_cast<std::uint64_t>(number)}};
  }
};

Script::Script(int size, std::string_view text, Api api) : api_(api), players_(static_cast<std::size_t>(size)) {
  for (Player& player : players_) {
    emit(player, event::Identity{{.flags = identity_flags::kJoined}, ""});
    player.observation.main_thread = kThread;
    for (TypeId id = 1; const auto& [name, bytes] : kTypes) {
      emit(player, event::Type{{.id = id++, .bytes = bytes, .repeat = 1}, {{mix(0, name), 1}}, std::string(name)});
    }
  }
  define_group("default", parse_ranks("all"));
  define_group("life", parse_ranks("all"));
  if (api == Api::kC10d) run("all: init_process_group");
  for (const std::string& line : split(std::string(text), '\n')) run(line);
}

template <class Body>
void Script::emit(Player& player, Body body) {
  const bool is_definition = std::is_same_v<Body, event::Site> || std::is_same_v<Body, event::Group>;
  if (player.lines_to_lose == 0 || is_definition) player.events.push_back({now_ += 10, std::move(body)});
}

Ranks Script::parse_ranks(const std::string& text) const {
  Ranks ranks;
  if (text == "all" || text.starts_with('!')) {
    ranks.resize(players_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    for (const Rank excluded : text == "all" ? Ranks{} : parse_ranks(text.substr(1))) std::erase(ranks, excluded);
    return ranks;
  }
  for (const std::string& range : split(text, ',')) {
    const auto ends = split(range, '-');
    for (Rank rank = std::stoi(ends.front()); rank <= std::stoi(ends.back()); ++rank) ranks.push_back(rank);
  }
  return ranks;
}

void Script::define_group(const std::string& name, const Ranks& members) {
  const GroupId id = groups_[name] = static_cast<GroupId>(groups_.size() + 1);
  group_sizes_[id] = static_cast<std::uint32_t>(members.size());
  if (api_ == Api::kNccl) {
    const auto size = static_cast<std::uint32_t>(members.size());
    for (std::uint32_t index = 0; index < size; ++index) {
      emit(players_[static_cast<std::size_t>(members[index])],
           event::Membership{{.key = id, .id = id, .size = size, .index = index}, name, ""});
    }
    return run(fmt::format("{}: init_group on={}", fmt::join(members, ","), name));
  }
  event::Group group{{.key = id, .id = id, .api = api_}, {}, name.substr(0, name.find('/')), ""};
  const bool is_contiguous = members.back() - members.front() + 1 == std::ssize(members);
  if (is_contiguous) group.members.push_back({members.front(), 1, static_cast<std::uint32_t>(members.size())});
  for (const Rank member : is_contiguous ? Ranks{} : members) group.members.push_back({member, 0, 1});
  for (Player& player : players_) emit(player, group);
}

void Script::run(const std::string& text) {
  std::vector<std::string> words = split(text, ' ');
  if (words.empty()) return;
  if (words[0] == "group") return define_group(words[1], parse_ranks(words[2]));
  int repeats = 1;
  if (words[0].starts_with('x')) {
    repeats = std::stoi(words[0].substr(1));
    words.erase(words.begin());
  }
  Line line;
  for (const std::string& word : std::span(words).subspan(1)) {
    if (word.starts_with('@')) {
      line.number = std::stoi(word.substr(1));
    } else if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      line.options[word.substr(0, equals)] = word.substr(equals + 1);
    } else {
      line.words.push_back(word);
    }
  }
  if (line.words[0] == "sleep") {
    now_ += static_cast<Nanoseconds>(std::stod(line.words[1]) * kSecond);
    return;
  }
  const Ranks ranks = parse_ranks(words[0].substr(0, words[0].size() - 1));
  while (repeats-- > 0) {
    for (const Rank rank : ranks) play(rank, line);
  }
}

void Script::play(Rank rank, const Line& line) {
  Player& player = players_[static_cast<std::size_t>(rank)];
  const std::string& verb = line.words[0];
  emit(player, event::Site{static_cast<SiteId>(line.number), line.stack()});
  if (verb == "lose") {
    player.events.push_back({0, event::Gap{1}});
    player.lines_to_lose = std::stoi(line.words[1]) + 1;
  } else if (verb == "wait" || verb == "wait_any" || verb == "poll") {
    wait(player, line);
  } else if (verb == "fail" && player.blocked_call != 0) {
    emit(player,
         event::Done{{.id = player.blocked_call, .peer = kNoPeer, .outcome = Outcome::kFailed}, "Connection closed"});
  } else if (verb == "fail") {
    emit(player, event::Resume{kThread, 1});
  } else if (verb == "connect") {
    call(player, Op::kConnectGroup, line);
  } else if (verb == "leave") {
    emit(player, event::LeaveGroup{groups_.at(line.get("on", "default")), static_cast<SiteId>(line.number)});
  } else if (std::ranges::count(kOpTraits, verb, &OpTraits::name) != 0) {
    call(player, static_cast<Op>(index_in(kOpTraits, verb, &OpTraits::name)), line);
  } else if (!use_device(player, line) && !use_tensors(player, line)) {
    end(player, line);
  }
  player.lines_to_lose = std::max(player.lines_to_lose - 1, 0);
}

void Script::call(Player& player, Op op, const Line& line) {
  const std::string peer = line.get("peer", line.get("root", "-1").c_str());
  const std::string tag = line.get("tag", "0");
  const bool reduces = op == Op::kAllReduce || op == Op::kReduce || op == Op::kReduceScatter;
  const bool is_launched = api_ == Api::kNccl && !is_joining(op);
  CallSpec spec{
      .op = op,
      .group = groups_.at(line.get("on", op == Op::kFinalize || op == Op::kDeclareGroup ? "life" : "default")),
      .site = static_cast<SiteId>(line.number),
      .flags = static_cast<std::uint16_t>((line.has("async") || is_launched ? 0 : call_flags::kBlocking) |
                                          (line.has("device") || is_launched ? call_flags::kOnDevice : 0)),
      .reduction = static_cast<Reduction>(index_in(kReductionNames, line.get("op", reduces ? "sum" : "none"))),
      .peer = peer == "any" ? kAnyPeer : std::stoi(peer),
      .tag = tag == "any" ? kAnyTag : std::stoi(tag)};
  event::Call event{{.id = ++player.last_call,
                     .thread = kThread,
                     .group = spec.group,
                     .site = spec.site,
                     .peer = spec.peer,
                     .tag = spec.tag,
                     .flags = spec.flags,
                     .op = op,
                     .reduction = spec.reduction,
                     .position = {.step = kNoStep}},
                    {}};
  if (line.options.contains("for"))
    event.position = {.module = name(player, "Net." + line.options.at("for")), .service = Service::kModule};
  for (const std::string& word : line.words) {
    if (!word.ends_with(']')) continue;
    const event::Operand& operand = event.operands.emplace_back(parse_operand(word));
    if (operand.role == Role::kData)
      spec.agreement = mix(spec.agreement + operand.type, static_cast<std::uint64_t>(operand.count));
  }
  if (line.options.contains("of"))
    event.operands.push_back({Role::kNewGroup, 0, groups_.at(line.options.at("of")), {}});
  player.numbering[spec.group].number(spec, event);
  emit(player, event);
  if (is_launched) return launch(player, line);
  player.blocked_call = line.has("blocks") ? event.id : 0;
  if (line.has("async")) player.unwaited.push_back(event.id);
  if (line.has("blocks") || line.has("async")) return;
  const bool is_wildcard = line.options.contains("from");
  emit(player, event::Done{{.id = event.id,
                            .peer = std::stoi(line.get("from", "-1")),
                            .tag = is_wildcard ? std::max(spec.tag, 0) : 0,
                            .outcome = line.has("cancelled") ? Outcome::kCancelled : Outcome::kCompleted},
                           ""});
}

void Script::launch(Player& player, const Line& line) {
  const CallId before = std::exchange(player.last_launch[line.get("stream", "0")], player.last_call);
  emit(player,
       event::Launch{
           {.first = player.last_call, .calls = 1, .watch = line.has("unwatched") ? Watch::kNone : Watch::kEvents},
           {before}});
  if (line.has("started"))
    emit(player, event::Done{{.id = player.last_call, .peer = kNoPeer, .outcome = Outcome::kStarted}, ""});
}

bool Script::use_device(Player& player, const Line& line) {
  const auto site = static_cast<SiteId>(line.number);
  if (line.has("sync")) {
    emit(player, event::Synchronize{{.thread = kThread, .site = site}, {player.last_launch[line.get("stream", "0")]}});
    if (!line.has("blocks")) emit(player, event::Resume{kThread, 0});
  } else if (line.has("ran")) {
    emit(player, event::Done{{.id = player.last_call, .peer = kNoPeer}, ""});
  } else if (line.has("oom")) {
    emit(player, event::OutOfMemory{.requested = line.has("retried") ? 0U : 1U, .site = site});
  } else if (line.has("peak")) {
    emit(player, event::MemoryUse{{.peak = std::stoull(line.words[1]) << 20}, {{1, 1, site}}});
  } else {
    return false;
  }
  return true;
}

NameId Script::name(Player& player, const std::string& text) {
  const auto id = static_cast<NameId>(mix(0, text));
  emit(player, event::Name{id, text});
  return id;
}

std::uint64_t Script::ticket_for(Player& player, std::uint64_t value) {
  emit(player, event::Fingerprint{++player.last_ticket | ticket_flags::kForClaim, value, static_cast<double>(value)});
  return player.last_ticket | ticket_flags::kForClaim;
}

bool Script::use_tensors(Player& player, const Line& line) {
  const auto site = static_cast<SiteId>(line.number);
  const GroupId group = groups_.at(line.get("on", "default"));
  const std::uint64_t moment = player.numbering[group].counter_of({.op = Op::kBarrier}).sequence;
  const std::uint64_t value = std::stoull(line.get("value", "1"));
  if (line.words[0] == "declare") {
    const event::Operand data = parse_operand(line.words[2]);
    emit(player, event::Layout{{.ranks_key = group,
                                .moment = moment,
                                .ticket = line.words[1] == "R" ? ticket_for(player, value) : 0,
                                .site = site,
                                .members = group_sizes_.at(group),
                                .type = name(player, "f32"),
                                .placements = name(player, line.words[1])},
                               {{data.count, 1, 0}}});
  } else if (line.words[0] == "step") {
    // A parameter stays as wrong as it has become.
    const std::uint64_t before = std::exchange(player.parameters[group], player.parameters[group] + value);
    for (const bool is_after : {false, true}) {
      emit(player, event::Replicas{
                       {.key = group,
                        .moment = site,
                        .position = {.step = site},
                        .site = site,
                        .members = group_sizes_.at(group),
                        .bond = line.has("plain") ? Bond::kNone : Bond::kDataParallel,
                        .flags = is_after ? claim_flags::kAfterStep : std::uint8_t{0}},
                       {{ticket_for(player, is_after ? before + value : before), 0, name(player, "Net.layer.weight")}},
                       ""});
    }
  } else if (line.words[0] == "compute") {
    compute(player, line);
  } else {
    return false;
  }
  return true;
}

void Script::compute(Player& player, const Line& line) {
  using namespace arguments::tensor_flags;
  const auto head = [](int flags) {
    return std::bit_cast<std::uint64_t>(
        arguments::TensorHead{arguments::Tag::kTensor, static_cast<std::uint8_t>(flags)});
  };
  emit(player, event::Enter{{.position = {.operation = name(player, line.words[1])},
                             .thread = kThread,
                             .site = static_cast<SiteId>(line.number),
                             .moves_data = 1,
                             .has_values = 1},
                            {head(kPlaced), std::stoull(line.options.at("from")), 0}});
  emit(player, event::Leave{{.thread = kThread},
                            {head(kPlaced | kFingerprinted | (line.has("parameter") ? kParameter : 0)),
                             std::stoull(line.options.at("to")), 0, 0, 0, line.has("nan") ? 1U : 0U, 0}});
}

void Script::wait(Player& player, const Line& line) {
  const WaitMode mode = line.has("poll")       ? WaitMode::kPoll
                        : line.has("wait_any") ? WaitMode::kAny
                        : line.has("timed")    ? WaitMode::kTimed
                                               : WaitMode::kAll;
  emit(player,
       event::Wait{{.thread = kThread, .site = static_cast<SiteId>(line.number), .mode = mode}, player.unwaited});
  if (line.has("blocks") || line.has("poll")) return;
  for (const CallId id : std::exchange(player.unwaited, {})) emit(player, event::Done{{.id = id, .peer = kNoPeer}, ""});
  emit(player, event::Resume{kThread, 0});
}

void Script::end(Player& player, const Line& line) {
  const std::string& verb = line.words[0];
  const auto record = [&](LifeStage stage, int code, const std::string& text = "") {
    const SignalOrigin origin = line.has("launcher") ? SignalOrigin::kAncestor : SignalOrigin::kSelf;
    emit(player, event::Life{{.thread = kThread, .code = code, .stage = stage, .origin = origin}, text, line.stack()});
  };
  if (verb == "suspended") {
    player.observation.is_suspended = true;
    return;
  }
  if (verb == "busy") return record(LifeStage::kStack, line.number);
  if (verb == "raise") record(LifeStage::kException, 1, line.words[1]);
  if (verb == "raise" || verb == "exit") {
    record(LifeStage::kExit, verb == "raise" ? 1 : std::stoi(line.words[1]));
  } else if (verb == "signal") {
    record(LifeStage::kSignal, std::stoi(line.words[1]));
  } else if (verb != "killed") {
    throw std::invalid_argument("unknown word " + verb);
  }
  player.observation.is_gone = true;
  player.observation.gone_at = now_ += kMillisecond;
}

JobState Script::build(unsigned seed) const {
  JobState job(static_cast<int>(players_.size()));
  std::vector<std::size_t> order;
  for (std::size_t rank = 0; rank < players_.size(); ++rank) {
    order.insert(order.end(), players_[rank].events.size(), rank);
    job.observe(static_cast<Rank>(rank), players_[rank].observation);
  }
  if (seed != 0) std::shuffle(order.begin(), order.end(), std::mt19937(seed));
  std::vector<std::size_t> next(players_.size());
  for (const std::size_t rank : order) job.add(static_cast<Rank>(rank), Event(players_[rank].events[next[rank]++]));
  return job;
}

Diagnosis Script::diagnose(Stop stop, unsigned seed, std::optional<int> exit_status) const {
  JobState job = build(seed);
  NoSymbols symbolizer;
  return oddrank::diagnose(job, {stop, now_, exit_status}, symbolizer);
}

Liveness Script::assess_after(double seconds) const {
  JobState job = build(0);
  NoSymbols symbolizer;
  return assess(job, now_ + static_cast<Nanoseconds>(seconds * kSecond), symbolizer);
}

std::string outline(const Diagnosis& diagnosis) {
  std::vector<std::string> findings;
  for (const Finding& finding : diagnosis.findings) {
    std::vector<int> lines;
    for (const Location& location : finding.locations) lines.push_back(location.focus ? location.focused()->line : 0);
    findings.push_back(fmt::format("{} {} [{}] {}", name_in(kSeverityNames, finding.severity),
                                   traits(finding.kind).name, fmt::join(finding.culprits, ","), fmt::join(lines, ",")));
  }
  return fmt::format("{}", fmt::join(findings, "\n"));
}

}  // namespace oddrank::test
