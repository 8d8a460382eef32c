// The part of EventListing for operators, modules and compilations.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "report/escaping.h"
#include "report/listings/event_listing.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kShownFingerprints = 3;

std::vector<std::string> comments_on(const ScopeText& text) {
  std::vector<std::string> comments;
  const auto distributed =
      std::ranges::find_if(text.inputs, [](const arguments::TensorSeen& input) { return !input.mesh.empty(); });
  if (distributed != text.inputs.end()) comments.push_back(distributed->mesh);
  std::size_t count = 0;
  for (const arguments::TensorSeen& output : text.outputs) {
    if (output.fingerprint && ++count <= kShownFingerprints)
      comments.push_back(describe_fingerprint(*output.fingerprint));
  }
  if (count > kShownFingerprints) comments.push_back(fmt::format("and {} more", count - kShownFingerprints));
  return comments;
}

}  // namespace

void EventListing::move_to(const format::Position& position, ListedEvent& listed) {
  position_ = position;
  if (position.step != kNoStep) listed.fields["step"] = position.step;
  if (position.module != 0) listed.fields["module"] = shown_name(*dictionary_.name(position.module));
  if (position.operation != 0) listed.fields["operator"] = *dictionary_.name(position.operation);
  if (position.step != kNoStep && position.phase <= Phase::kOptimizer)
    listed.fields["phase"] = name_in(kPhaseNames, position.phase);
}

// Without the stack, which would make up most of a listing of operators.
void EventListing::add_line_of(const RawStack& stack, ListedEvent& listed) {
  const auto [entry, is_new] = lines_.try_emplace(&stack);
  if (is_new) {
    const Location location = locate_(stack);
    if (location.focus && !location.focused()->file.empty()) entry->second = *location.focused();
  }
  const std::optional<Frame>& frame = entry->second;
  listed.fields["file"] = frame ? Json(frame->file) : Json();
  listed.fields["line"] = frame ? Json(frame->line) : Json();
  if (frame)
    listed.text +=
        fmt::format("   {}:{}", printable(std::filesystem::path(frame->file).filename().string()), frame->line);
}

bool EventListing::on(event::Enter&& entry, ListedEvent& listed) {
  const Scope* known = trace_.find(time_, entry);
  const Scope unfinished{.entry = std::move(entry)};
  const Scope& scope = known != nullptr ? *known : unfinished;
  const ScopeText text = trace_.spell(scope);
  const ScopeKind kind = scope.entry.kind;
  const bool has_failed = scope.end && scope.end->has_failed != 0;
  const std::vector<std::string> comments = comments_on(text);
  listed.kind = name_in(kScopeKindNames, kind == ScopeKind::kDistributedOperator ? ScopeKind::kOperator : kind);
  listed.text += indentation() + printable(text.heading + (has_failed            ? "  ->  raised"
                                                           : text.result.empty() ? ""
                                                                                 : "  ->  " + text.result));
  if (!comments.empty()) listed.text += "  # " + printable(fmt::format("{}", fmt::join(comments, "; ")));

  const bool is_named = scope.entry.position.operation != 0 && kind != ScopeKind::kAnnotation;
  listed.fields.erase("operator");
  listed.fields.update({{"event", listed.kind},
                        {"name", is_named ? text.name : text.arguments},
                        {"depth", position_.depth},
                        {"thread", scope.entry.thread}});
  if (scope.is_operator() || kind == ScopeKind::kRedistribution)
    listed.fields.update({{"arguments", text.arguments}, {"result", text.result}, {"failed", has_failed}});
  if (scope.end)
    listed.fields.update(
        {{"nanoseconds", scope.duration}, {"allocated_bytes", scope.end->allocated}, {"peak_bytes", scope.end->peak}});
  for (const arguments::TensorSeen& output : text.outputs) {
    if (output.fingerprint) listed.fields["fingerprints"].push_back(fingerprint_to_json(*output.fingerprint));
  }
  const auto distributed =
      std::ranges::find_if(text.inputs, [](const arguments::TensorSeen& input) { return !input.mesh.empty(); });
  if (distributed != text.inputs.end()) listed.fields["mesh"] = distributed->mesh;
  // A module is noticed at its first operator, whose line that would be.
  if (kind != ScopeKind::kModule && kind != ScopeKind::kBackward)
    add_line_of(*dictionary_.site(scope.entry.site), listed);
  if (has_end(kind)) ++position_.depth;
  return true;
}

bool EventListing::on(event::Leave&& end, ListedEvent& /*listed*/) {
  position_.depth = end.depth;
  if (end.depth == 0) position_.module = 0;
  return false;
}

bool EventListing::on(event::Fingerprint /*fingerprint*/, ListedEvent& /*listed*/) { return false; }

bool EventListing::on(event::Layout&& layout, ListedEvent& listed) {
  const auto name = [&](NameId id) { return *dictionary_.name(id); };
  std::array<std::vector<std::int64_t>, 2> shapes;
  for (const format::Axis& axis : layout.axes) {
    shapes[0].push_back(axis.size);
    shapes[1].push_back(axis.local_size);
  }
  begin(listed, "layout",
        fmt::format("{}[{}] as {}{} on {}, holding [{}]", name(layout.type), fmt::join(shapes[0], ", "),
                    name(layout.placements), layout.target != 0 ? " -> " + name(layout.target) : "", name(layout.mesh),
                    fmt::join(shapes[1], ", ")));
  listed.fields.update({{"type", name(layout.type)},
                        {"shape", shapes[0]},
                        {"local_shape", shapes[1]},
                        {"placements", name(layout.placements)},
                        {"mesh", name(layout.mesh)}});
  if (layout.target != 0) listed.fields["target"] = name(layout.target);
  add_line_of(*dictionary_.site(layout.site), listed);
  return true;
}

// Claims of replicas are not listed, since they only repeat what the operators' fingerprints say.
bool EventListing::on(event::Replicas&& /*replicas*/, ListedEvent& /*listed*/) { return false; }

// The report says it, with both of its lines.
bool EventListing::on(event::Hazard&& /*hazard*/, ListedEvent& /*listed*/) { return false; }

bool EventListing::on(event::Compilation&& compilation, ListedEvent& listed) {
  position_.step = compilation.step;
  const bool is_again = compilation.stage == CompilationStage::kRecompile;
  begin(listed, name_in(kCompilationStageNames, compilation.stage),
        compilation.function +
            (compilation.detail.empty() ? ""
             : is_again                 ? ", because this failed: "
                                        : ": ") +
            compilation.detail);
  listed.fields["function"] = compilation.function;
  if (compilation.step != kNoStep) listed.fields["step"] = compilation.step;
  if (!compilation.detail.empty()) listed.fields["guard"] = compilation.detail;
  if (compilation.stage <= CompilationStage::kRecompile) add_line_of(*dictionary_.site(compilation.site), listed);
  return true;
}

}  // namespace oddrank
