// Resolves the ids in each rank's log to stacks, types, names and groups that the whole job shares.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "tracer/reader/call.h"

namespace oddrank {

// Holds one copy of each stack, type and group of a job.
class Catalog {
 public:
  const RawStack* intern(RawStack stack) { return &*stacks_.insert(std::move(stack)).first; }
  const DataType* intern(event::Type type);
  // Null if the members are not distinct ranks of the world.
  std::shared_ptr<const Group> intern(event::Group group, int world_size);
  // Drops a group that all members have freed. It lives on in the calls that have a lease on it.
  void forget(const Group& group) { groups_.erase(std::uint64_t{group.key}); }
  const std::string* intern(std::string name) { return &*names_.insert(std::move(name)).first; }
  // Enters the rank in its communicator. Returns null if the communicator has another size, or the place is taken.
  const Group* add_member(const event::Membership& membership, Rank rank);
  // The communicator of that key, if any member has named it. Both keys lead to it once an alias is known.
  [[nodiscard]] const Group* communicator(std::uint64_t key) const;

 private:
  std::set<RawStack> stacks_;
  std::unordered_map<std::uint64_t, DataType> types_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Group>> groups_;
  std::unordered_map<std::uint64_t, Group*> communicators_;
  std::set<std::string> names_;
};

// The events that say what an id stands for.
template <class Body>
concept Definition = std::is_same_v<Body, event::Site> || std::is_same_v<Body, event::Type> ||
    std::is_same_v<Body, event::Name> || std::is_same_v<Body, event::Group> || std::is_same_v<Body, event::Membership>;

// Whose log a definition is in, and where the job keeps what is defined.
struct LogOwner {
  Catalog& catalog;
  Rank rank = 0;
  int world_size = 0;
};

// What the ids in one rank's log stand for.
class Dictionary {
 public:
  // Returns whether the event was a definition, which is then used up.
  bool absorb(const LogOwner& owner, Event& event);
  void absorb(const LogOwner& owner, event::Site site) {
    sites_[site.id] = owner.catalog.intern(std::move(site.stack));
  }
  void absorb(const LogOwner& owner, event::Type type);
  void absorb(const LogOwner& owner, event::Group group);
  void absorb(const LogOwner& owner, event::Name name);
  void absorb(const LogOwner& owner, const event::Membership& membership);
  // Binds a group id directly, for a reader that itself settles disputed places in a communicator.
  void define(GroupId id, const Group& group, int index) { groups_[id] = {&group, index}; }

  void forget(GroupId id) { groups_.erase(id); }

  // The demangled name, which is empty if the id is unknown.
  [[nodiscard]] const std::string* name(NameId id) const;
  [[nodiscard]] bool has_name(const std::string* name) const {
    return std::ranges::any_of(names_, [&](const auto& entry) { return entry.second == name; });
  }
  // An empty stack if the site is unknown.
  [[nodiscard]] const RawStack* site(SiteId id) const;
  [[nodiscard]] const Group* group(GroupId id) const;
  // False if the call refers to something that the log does not define.
  bool resolve(event::Call recorded, Nanoseconds time, Call& call) const;

 private:
  struct Membership {
    const Group* group;
    int index;  // -1 for a group that the rank only saw being created
    std::shared_ptr<const Group> lease;
  };

  std::unordered_map<SiteId, const RawStack*> sites_;
  std::unordered_map<TypeId, const DataType*> types_;
  std::unordered_map<NameId, const std::string*> names_;
  std::unordered_map<GroupId, Membership> groups_;
};

}  // namespace oddrank
