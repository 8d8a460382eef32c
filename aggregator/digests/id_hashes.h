// Turns the ids of one log into hashes that can be compared across logs.
#pragma once

#include <unordered_map>
#include <vector>

#include "tracer/reader/records.h"

namespace oddrank {

// Each log numbers its groups, sites, types and names in its own way. Equal things have equal hashes in all logs.
class IdHashes {
 public:
  struct GroupPlace {
    std::uint64_t key = 0;  // identifies the group within its attempt
    int size = 0;           // 0 if the id is unknown, or the rank is no member
    int index = 0;
    Api api = Api::kMpi;
    bool is_inter = false;
  };

  // `attempt` keeps the groups of different launches apart, and `world` those of one launch's worlds.
  IdHashes(std::uint64_t attempt, int rank, std::uint64_t world = 0) : attempt_(attempt), world_(world), rank_(rank) {}

  void define(const Record& record);

  [[nodiscard]] std::uint64_t attempt() const { return attempt_; }
  [[nodiscard]] std::uint64_t world() const { return world_; }

  [[nodiscard]] const GroupPlace& place(GroupId id) const {
    static const GroupPlace none;
    if (id < places_.size()) return places_[id];
    const auto late = late_places_.find(id);
    return late != late_places_.end() ? late->second : none;
  }
  [[nodiscard]] std::uint64_t site(SiteId id) const { return look_up(sites_, id); }
  [[nodiscard]] std::uint64_t type(TypeId id) const { return look_up(types_, id); }
  [[nodiscard]] std::uint64_t name(NameId id) const { return look_up(names_, id); }

 private:
  using Hashes = std::vector<std::uint64_t>;

  static std::uint64_t look_up(const Hashes& hashes, std::uint32_t id) { return id < hashes.size() ? hashes[id] : 0; }
  [[nodiscard]] std::uint64_t hash_stack(const Record& site) const;
  void set_place(GroupId id, const GroupPlace& place);
  [[nodiscard]] GroupPlace place_in(const Record& group) const;

  std::uint64_t attempt_;
  std::uint64_t world_;
  int rank_;
  std::vector<GroupPlace> places_;
  std::unordered_map<GroupId, GroupPlace> late_places_;  // most groups before them were never defined here
  Hashes strings_;
  Hashes sites_;
  Hashes types_;
  Hashes names_;
};

}  // namespace oddrank
