// The part of EventListing for communicators, launches, kernels and device memory.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "report/listings/event_listing.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Templates make kernels' names run to thousands of letters. JSON has them whole.
std::string shortened(const std::string& name) {
  constexpr std::size_t kLongest = 100;
  return name.size() > kLongest ? name.substr(0, kLongest) + "..." : name;
}

// For a DeviceWork or an Execution.
template <class Work>
std::string describe_work(const Work& work, const std::string& name, Json& fields) {
  fields.update({{"device", work.device}, {"correlation", work.correlation}});
  if (work.kind == WorkKind::kKernel) {
    fields.update({{"name", name}, {"grid", work.grid}, {"block", work.block}});
    return fmt::format("{} <<<({}), ({})>>>   device {}", shortened(name), fmt::join(work.grid, ", "),
                       fmt::join(work.block, ", "), work.device);
  }
  if (work.kind == WorkKind::kGraph) return fmt::format("launch   device {}", work.device);
  fields["bytes"] = work.bytes;
  return fmt::format("{}   device {}", describe_bytes(work.bytes), work.device);
}

std::string describe_duration_of(const event::Execution& execution, Json& fields) {
  fields["nanoseconds"] = execution.duration;
  return ", " + describe_short_duration(execution.duration);
}

std::string describe_cause(CallId cause, Json& fields) {
  if (cause == 0) return "";
  fields["cause"] = cause;
  return fmt::format(", for [{}]", cause);
}

}  // namespace

void EventListing::expect(const event::Execution& execution) {
  const auto launch = runs_.find(execution.correlation);
  if (launch != runs_.end() && execution.is_in_graph == 0) launch->second = execution;
}

bool EventListing::on(event::Membership&& membership, ListedEvent& /*listed*/) {
  const auto index = static_cast<int>(membership.index);
  const Group* group = catalog_.communicator(membership.key);
  // Where ranks disagree on the communicator, this one's own view is shown.
  if (group == nullptr || group->size() != static_cast<int>(membership.size) || group->member(index) != rank_) {
    membership.key = mix(membership.key, membership.id);
    membership.alias = 0;
    group = catalog_.add_member(membership, rank_);
  }
  if (group != nullptr) dictionary_.define(membership.id, *group, index);
  return false;
}

bool EventListing::on(event::Launch&& launch, ListedEvent& listed) {
  const bool is_captured = launch.watch == Watch::kCaptured;
  const std::string calls = launch.calls > 1 ? fmt::format("{}-{}", launch.first, launch.first + launch.calls - 1)
                                             : std::to_string(launch.first);
  begin(listed, is_captured ? "captured" : "launched",
        fmt::format("[{}] device {}{}", calls, launch.device,
                    launch.after.empty() ? "" : fmt::format(", after [{}]", fmt::join(launch.after, ", "))));
  listed.fields.update({{"id", launch.first},
                        {"calls", launch.calls},
                        {"device", launch.device},
                        {"after", launch.after},
                        {"watch", name_in(kWatchNames, launch.watch)}});
  return true;
}

bool EventListing::on(event::Synchronize&& wait, ListedEvent& listed) {
  const std::string_view mode = name_in(kWaitModeNames, wait.mode);
  begin(listed, "synchronize",
        fmt::format("[{}] {}", fmt::join(wait.ids, ", "), wait.mode == WaitMode::kAll ? "" : mode));
  listed.fields.update({{"ids", wait.ids}, {"mode", mode}, {"thread", wait.thread}});
  add_place(*dictionary_.site(wait.site), listed);
  return true;
}

bool EventListing::on(event::Abandon abandon, ListedEvent& listed) {
  const Group* group = dictionary_.group(abandon.group);
  if (group == nullptr) return false;
  begin(listed, "abandon", name_group(*group));
  listed.fields["group"] = name_group(*group);
  add_place(*dictionary_.site(abandon.site), listed);
  return true;
}

bool EventListing::on(event::OutOfMemory request, ListedEvent& listed) {
  const std::string_view pool = name_in(kPoolNames, request.pool);
  if (request.requested == 0) {
    begin(listed, "recovered", fmt::format("a second try has succeeded   device {}", request.device));
  } else {
    begin(listed, "out_of_memory",
          fmt::format("{}   device {}, {} {}", describe_bytes(request.requested), request.device, pool,
                      describe_bytes(request.in_use)));
    add_place(*dictionary_.site(request.site), listed);
  }
  listed.fields.update(
      {{"device", request.device}, {"pool", pool}, {"bytes", request.requested}, {"in_use", request.in_use}});
  return true;
}

bool EventListing::on(event::DeviceWork work, ListedEvent& listed) {
  Json fields{{"stream", work.stream}, {"thread", work.thread}};
  std::string text =
      describe_work(work, *dictionary_.name(work.name), fields) + fmt::format(", stream {:#x}", work.stream);
  if (const auto run = runs_.find(work.correlation); run != runs_.end() && run->second)
    text += describe_duration_of(*run->second, fields);
  begin(listed, name_in(kWorkKindNames, work.kind), text + describe_cause(work.cause, fields));
  listed.fields.update(fields);
  return true;
}

bool EventListing::on(event::Execution execution, ListedEvent& listed) {
  if (execution.is_in_graph == 0 && runs_.contains(execution.correlation)) return false;
  Json fields{{"in_graph", execution.is_in_graph != 0}};
  std::string text = describe_work(execution, *dictionary_.name(execution.name), fields);
  text += describe_duration_of(execution, fields);
  begin(listed, name_in(kWorkKindNames, execution.kind), text + (execution.is_in_graph != 0 ? ", in a graph" : ""));
  listed.fields.update(fields);
  return true;
}

bool EventListing::on(event::Allocation allocation, ListedEvent& listed) {
  const std::string_view pool = name_in(kPoolNames, allocation.pool);
  const std::uint64_t bytes = allocation.bytes < 0 ? 0 - static_cast<std::uint64_t>(allocation.bytes)
                                                   : static_cast<std::uint64_t>(allocation.bytes);
  Json fields{{"device", allocation.device},
              {"pool", pool},
              {"bytes", bytes},
              {"in_use", allocation.in_use},
              {"address", allocation.address}};
  begin(listed, allocation.bytes < 0 ? "free" : "allocate",
        fmt::format("{}   device {}, {} now {}{}", describe_bytes(bytes), allocation.device, pool,
                    describe_bytes(allocation.in_use), describe_cause(allocation.cause, fields)));
  listed.fields.update(fields);
  if (allocation.bytes > 0) add_place(*dictionary_.site(allocation.site), listed);
  return true;
}

// The allocations say it all, and the report has what was live at the peak.
bool EventListing::on(event::MemoryUse&& /*use*/, ListedEvent& /*listed*/) { return false; }

bool EventListing::on(event::ActivityGap gap, ListedEvent& listed) {
  begin(listed, "activity_gap",
        fmt::format("{} records of operators, kernels and memory are overwritten or damaged", gap.records));
  listed.fields["records"] = gap.records;
  return true;
}

}  // namespace oddrank
