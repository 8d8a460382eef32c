// Writes the definitions lane of a rank's log.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tracer/log/writer.h"
#include "tracer/recorder/group_table.h"
#include "tracer/recorder/name_table.h"
#include "tracer/recorder/recorder.h"

namespace oddrank {

// Writes each string, site and type once, and hands out the ids by which calls refer to them.
class Definitions {
 public:
  explicit Definitions(LogWriter& log) : log_(log), storage_(TailBuilder::kMaxBytes) {}

  void identity(const RankIdentity& identity);
  void note(NoteKind kind, std::string_view text);
  // Returns null if the members are too irregular to fit a record.
  std::unique_ptr<PassingDefinition> describe(GroupId id, const GroupSpec& group);
  void group(const PassingDefinition& group);
  void hazard(const format::Hazard& record, std::string_view text);
  void membership(const format::Membership& record, std::string_view name, std::string_view device_identity);
  // Writes the names that are new since the last call.
  void names(NameTable& table);
  // Whether optional names and sites still fit. Half of the lane is kept for the definitions that calls need.
  [[nodiscard]] bool has_room_for_detail() const { return log_.is_less_than_half_full(kLane); }
  TypeId type(const TypeSpec& type);
  SiteId find_site(std::uint64_t key);
  SiteId site(std::uint64_t key, std::span<const FrameView> frames);

 private:
  static constexpr format::Lane kLane = format::Lane::kDefinitions;

  std::uint32_t intern(std::string_view text);

  LogWriter& log_;
  std::vector<std::byte> storage_;
  // All keyed by a hash of the content.
  std::unordered_map<std::uint64_t, std::uint32_t> strings_;
  std::unordered_map<std::uint64_t, SiteId> sites_;
  std::unordered_map<std::uint64_t, TypeId> types_;
  NameId written_names_ = 0;
  std::unordered_set<std::uint64_t> notes_;
};

}  // namespace oddrank
