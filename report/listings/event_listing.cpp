#include "report/listings/event_listing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "report/escaping.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

std::string place_of(const Frame& frame) {
  if (!frame.file.empty()) return fmt::format("{}:{}", frame.file, frame.line);
  return fmt::format("{}+{:#x}", frame.binary, frame.offset);
}

Ranks known_members(const Group& group) {
  Ranks members = group.members;
  std::erase(members, kUnknownRank);
  return members;
}

Json to_json(const Operand& operand) {
  const bool is_per_peer = operand.role == Role::kSendEach || operand.role == Role::kReceiveEach;
  const bool is_for_neighbor = operand.role == Role::kSendTo || operand.role == Role::kReceiveFrom;
  return {{"role", name_in(kRoleNames, operand.role)},
          {"type", operand.type->name},
          {"count", operand.count},
          {is_per_peer                       ? "counts"
           : is_for_neighbor                 ? "member"
           : operand.role == Role::kArgument ? "values"
                                             : "shape",
           operand.extents}};
}

}  // namespace

std::optional<ListedEvent> EventListing::describe(Event&& event) {
  const double seconds = static_cast<double>(event.time - std::min(event.time, start_)) / kSecond;
  const bool is_timed = event.time != 0;
  ListedEvent listed{is_timed ? fmt::format("{:12.6f}  ", seconds) : std::string(14, ' '),
                     Json{{"rank", rank_}, {"time", is_timed ? Json(seconds) : Json()}}};
  time_ = event.time;
  const auto list = [&](auto& body) {
    if constexpr (requires { body.position; }) move_to(body.position, listed);
    return on(std::move(body), listed);
  };
  if (!std::visit(list, event.body)) return std::nullopt;
  listed.module = *dictionary_.name(position_.module);
  listed.step = position_.step;
  listed.text.erase(listed.text.find_last_not_of(' ') + 1);
  listed.text += '\n';
  return listed;
}

void EventListing::begin(ListedEvent& listed, std::string_view kind, const std::string& text) const {
  listed.fields["event"] = listed.kind = kind;
  listed.text += fmt::format("{}{:<12} {}", indentation(), kind, printable(text));
}

std::string EventListing::indentation() const {
  constexpr std::size_t kDeepest = 100;
  std::string spaces(2 * std::min<std::size_t>(position_.depth, kDeepest), ' ');
  return spaces;
}

void EventListing::add_place(const RawStack& stack, ListedEvent& listed) const {
  const Location location = locate_(stack);
  const Frame* frame = location.focused();
  const bool has_line = frame != nullptr && !frame->file.empty();
  if (frame != nullptr) listed.text += "   " + printable(std::filesystem::path(place_of(*frame)).filename().string());
  listed.fields["file"] = has_line ? Json(frame->file) : Json();
  listed.fields["line"] = has_line ? Json(frame->line) : Json();
  listed.fields["stack"] = stack_to_json(location.stack);
}

bool EventListing::on(event::Identity&& identity, ListedEvent& listed) {
  const bool has_joined = (identity.flags & identity_flags::kJoined) != 0;
  begin(listed, has_joined ? "join" : "start",
        fmt::format("rank {} of {}, {}", identity.rank, identity.world_size, identity.job));
  listed.fields.update({{"world_size", identity.world_size}, {"job", identity.job}});
  return true;
}

bool EventListing::on(event::Note&& note, ListedEvent& listed) {
  begin(listed, note.kind == NoteKind::kSetting ? "setting" : "note", note.text);
  listed.fields["text"] = note.text;
  return note.kind != NoteKind::kLibraryRoot && note.kind <= NoteKind::kSetting;
}

bool EventListing::on(event::Call&& recorded, ListedEvent& listed) {
  const CallId id = recorded.id;
  const ThreadId thread = recorded.thread;
  const CallId parent = recorded.parent;
  if (!dictionary_.resolve(std::move(recorded), 0, call_)) return on(event::Gap{1}, listed);
  const Group& group = call_.created != nullptr ? *call_.created : *call_.group;
  const bool is_numbered = is_collective(call_.op) && call_.op != Op::kInit && call_.op != Op::kFinalize &&
                           call_.op != Op::kDeclareGroup && !is_joining(call_.op) && !is_leaving(call_.op);
  const std::string_view kind = call_.op == Op::kDeclareGroup ? "declare" : "call";
  begin(listed, kind,
        fmt::format("[{}] {}   {}{}", id, describe_call(call_), name_group(group),
                    is_numbered ? fmt::format(", call #{}", call_number(call_)) : "") +
            (parent != 0 ? fmt::format(", for [{}]", parent) : ""));
  Json operands = Json::array();
  for (const Operand& operand : call_.operands) operands.push_back(to_json(operand));
  listed.fields.update({{"id", id},
                        {"thread", thread},
                        {"op", traits(call_.op).name},
                        {"function", name_operation(call_)},
                        {"group", bare_group_name(name_group(group))},
                        {"members", fold_ranks(known_members(group))},
                        {"operands", operands}});
  if (is_numbered) listed.fields["call"] = call_number(call_);
  if (parent != 0) listed.fields["parent"] = parent;
  if (call_.reduction != Reduction::kNone) listed.fields["reduce_op"] = name_in(kReductionNames, call_.reduction);
  const Json peer = call_.peer >= 0 && call_.group->member(call_.peer) != kUnknownRank
                        ? Json(call_.group->member(call_.peer))
                        : Json();
  if (is_rooted(call_.op)) listed.fields["root"] = peer;
  if (!is_collective(call_.op))
    listed.fields.update({{"peer", peer}, {"tag", call_.tag == kAnyTag ? Json() : Json(call_.tag)}});
  add_place(*call_.site, listed);
  if (is_numbered) listed.call = &call_;
  return true;
}

bool EventListing::on(event::Done&& done, ListedEvent& listed) {
  const std::string_view outcome = name_in(kOutcomeNames, done.outcome);
  const std::string source = done.peer >= 0 ? fmt::format("from member {}", done.peer) : "";
  begin(listed, outcome, fmt::format("[{}] {}{}", done.id, source, done.error));
  listed.fields["id"] = done.id;
  if (done.peer >= 0) listed.fields.update({{"source_member", done.peer}, {"tag", done.tag}});
  if (!done.error.empty()) listed.fields["error"] = done.error;
  return true;
}

bool EventListing::on(event::Wait&& wait, ListedEvent& listed) {
  const std::string_view mode = name_in(kWaitModeNames, wait.mode);
  begin(listed, "wait", fmt::format("[{}] {}", fmt::join(wait.ids, ", "), wait.mode == WaitMode::kAll ? "" : mode));
  listed.fields.update({{"ids", wait.ids}, {"mode", mode}, {"thread", wait.thread}});
  add_place(*dictionary_.site(wait.site), listed);
  return true;
}

bool EventListing::on(event::Resume resume, ListedEvent& listed) {
  const bool has_failed = resume.failed == event::Resume::kFailed;
  begin(listed, "resume", has_failed ? "with an error" : "");
  listed.fields.update({{"thread", resume.thread}, {"failed", has_failed}});
  return true;
}

bool EventListing::on(event::LeaveGroup leave, ListedEvent& listed) {
  const Group* group = dictionary_.group(leave.group);
  if (group == nullptr) return false;
  begin(listed, "leave", name_group(*group));
  listed.fields["group"] = bare_group_name(name_group(*group));
  add_place(*dictionary_.site(leave.site), listed);
  return true;
}

bool EventListing::on(event::Life&& life, ListedEvent& listed) {
  std::string text = life.text;
  if (life.stage == LifeStage::kSignal) text = name_signal(life.code);
  if (life.stage == LifeStage::kWorksFor) text = fmt::format("thread {} works for thread {}", life.thread, life.code);
  if (life.stage == LifeStage::kStack || life.stage == LifeStage::kThreadExit || life.stage == LifeStage::kHoldsGil)
    text = fmt::format("thread {}", life.thread);
  if (life.stage == LifeStage::kRaisedIn && life.code >= 0) text = fmt::format("step {} {}", life.code, life.text);
  const bool has_status =
      life.stage == LifeStage::kExit || life.stage == LifeStage::kExitRequest || life.stage == LifeStage::kAbort;
  if (has_status) text = fmt::format("status {} {}", life.code, life.text);
  begin(listed, name_in(kLifeStageNames, life.stage), text);
  const std::vector<Frame> stack = locate_(*catalog_.intern(std::move(life.stack))).stack;
  listed.fields.update(
      {{"thread", life.thread}, {"code", life.code}, {"text", life.text}, {"stack", stack_to_json(stack)}});
  if (life.stage == LifeStage::kExit && life.code == 0) return true;
  for (const Frame& frame : stack)
    listed.text += fmt::format("\n{:29}{} in {}", "", printable(place_of(frame)), printable(frame.function));
  return true;
}

bool EventListing::on(event::LifeGap gap, ListedEvent& listed) {
  begin(listed, "life_gap", fmt::format("{} records of stacks and threads are overwritten or damaged", gap.records));
  listed.fields["records"] = gap.records;
  return true;
}

bool EventListing::on(event::Gap gap, ListedEvent& listed) {
  begin(listed, "gap", fmt::format("{} records are overwritten or damaged", gap.records));
  listed.fields["records"] = gap.records;
  return true;
}

}  // namespace oddrank
