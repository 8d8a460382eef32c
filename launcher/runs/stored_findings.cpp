#include "launcher/runs/stored_findings.h"

#include <algorithm>
#include <functional>

namespace oddrank {
namespace {

// These names are stored, so they must outlive a change to the members' own.
template <class Visit>
void each_field(Frame& frame, Visit visit) {
  visit("file", frame.file);
  visit("line", frame.line);
  visit("function", frame.function);
  visit("binary", frame.binary);
  visit("offset", frame.offset);
  visit("user_code", frame.is_user_code);
}

template <class Visit>
void each_field(Location& location, Visit visit) {
  visit("ranks", location.ranks);
  visit("activity", location.activity);
  visit("stack", location.stack);
  visit("focus", location.focus);
  visit("source", location.source);
  visit("stack_essential", location.is_stack_essential);
  visit("module", location.module);
  visit("phase", location.phase);
  visit("time", location.time);
  visit("role", location.role);
}

template <class Visit>
void each_field(DevicePlace& device, Visit visit) {
  visit("index", device.index);
  visit("identity", device.identity);
}

template <class Visit>
void each_field(Finding& finding, Visit visit) {
  visit("kind", finding.kind);
  visit("severity", finding.severity);
  visit("message", finding.message);
  visit("culprits", finding.culprits);
  visit("module", finding.module);
  visit("tensor", finding.tensor);
  visit("step", finding.step);
  visit("group", finding.group);
  visit("call", finding.call_number);
  visit("launch", finding.launch);
  visit("locations", finding.locations);
  visit("cycle", finding.cycle);
  visit("details", finding.details);
  visit("consequences", finding.consequences);
  visit("hint", finding.hint);
  visit("stopped", finding.is_of_stopped_world);
  visit("hosts", finding.hosts);
  visit("devices", finding.devices);
}

template <class T>
concept Structured = requires(T value) {
  each_field(value, [](const char*, auto&) {});
};

template <class T>
concept Listed = std::ranges::range<T> && !std::is_same_v<T, std::string>;

template <class T>
Json store_value(T& value) {
  Json json = Listed<T> ? Json::array() : Json();
  if constexpr (Structured<T>) {
    each_field(value, [&](const char* name, auto& field) { json[name] = store_value(field); });
  } else if constexpr (requires { value.has_value(); }) {
    if (value) json = store_value(*value);
  } else if constexpr (requires { value.second; }) {
    json = Json::array({value.first, store_value(value.second)});
  } else if constexpr (Listed<T>) {
    for (auto& item : value) json.push_back(store_value(item));
  } else {
    json = value;
  }
  return json;
}

template <class T>
void restore_value(const Json& json, T& value) {
  if constexpr (Structured<T>) {
    each_field(value, [&](const char* name, auto& field) { restore_value(json.at(name), field); });
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.is_null()) restore_value(json, value.emplace());
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (const Json& entry : json) restore_value(entry.at(1), value[entry.at(0).get<Rank>()]);
  } else if constexpr (Listed<T>) {
    for (const Json& item : json) restore_value(item, value.emplace_back());
  } else {
    json.get_to(value);
  }
}

bool is_sound(const Finding& finding) {
  const auto is_sound_row = [](const Location& row) {
    return !row.ranks.empty() && (!row.focus || *row.focus < row.stack.size()) && row.phase <= Phase::kOptimizer &&
           row.role <= LineRole::kBranch;
  };
  return static_cast<std::size_t>(finding.kind) < kFindingKinds.size() && finding.severity <= Severity::kNote &&
         std::ranges::all_of(finding.locations, is_sound_row);
}

}  // namespace

Json store_findings(std::vector<Finding> findings) { return store_value(findings); }

std::vector<Finding> restore_findings(const Json& json) {
  std::vector<Finding> findings;
  restore_value(json, findings);
  std::erase_if(findings, std::not_fn(is_sound));
  return findings;
}

}  // namespace oddrank
