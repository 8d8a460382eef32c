#include "tracer/reader/dictionary.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

namespace oddrank {

const DataType* Catalog::intern(event::Type type) {
  std::erase_if(type.signature, [](const format::TypeRun& run) { return run.count == 0; });
  std::uint64_t key = mix(mix(mix(type.flags, type.name), type.bytes), type.repeat);
  for (const format::TypeRun& run : type.signature) key = mix(mix(key, run.basic), run.count);
  DataType value{std::move(type.name), type.bytes, std::move(type.signature), type.repeat, type.flags};
  return &types_.try_emplace(key, std::move(value)).first->second;
}

std::shared_ptr<const Group> Catalog::intern(event::Group group, int world_size) {
  if (const auto known = groups_.find(group.key); known != groups_.end()) return known->second;
  Group value{group.api, std::move(group.name), std::move(group.description), expand(group.members),
              static_cast<int>(group.first_side)};
  for (int index = 0; index < value.size(); ++index) {
    if (value.member(index) >= world_size || !value.index_of.emplace(value.member(index), index).second) return nullptr;
  }
  value.key = group.key;
  return groups_[group.key] = std::make_shared<Group>(std::move(value));
}

const Group* Catalog::add_member(const event::Membership& membership, Rank rank) {
  const auto size = static_cast<int>(membership.size);
  Group*& group = communicators_[membership.key];
  if (group == nullptr) {
    std::shared_ptr<Group>& owned = groups_[mix(membership.key, "NCCL")];
    if (!owned) owned = std::make_shared<Group>();
    group = owned.get();
    *group = {.api = (membership.flags & membership_flags::kOfFramework) != 0 ? Api::kC10d : Api::kNccl,
              .name = membership.name,
              .members = Ranks(membership.size, kUnknownRank),
              .unknown_members = size};
  }
  const auto take_place = [&](int index, Rank member) {
    if (group->member(index) != kUnknownRank) return group->member(index) == member;  // A rank may be entered twice.
    group->members[static_cast<std::size_t>(index)] = member;
    int& first = group->index_of.emplace(member, index).first->second;
    first = std::min(first, index);
    --group->unknown_members;
    return true;
  };
  if (group->size() != size || !take_place(static_cast<int>(membership.index), rank)) return nullptr;
  // Members that grow a communicator know its parent, and newcomers do not. Any fixed choice keeps reports equal.
  if (membership.name.size() > group->name.size()) group->name = membership.name;
  const Group* other = membership.alias != 0 ? std::exchange(communicators_[membership.alias], group) : nullptr;
  if (other != nullptr && other != group && other->size() == size) {
    for (int index = 0; index < size; ++index) {
      if (other->member(index) != kUnknownRank) take_place(index, other->member(index));
    }
  }
  return group;
}

const Group* Catalog::communicator(std::uint64_t key) const {
  const auto found = communicators_.find(key);
  return found != communicators_.end() ? found->second : nullptr;
}

bool Dictionary::absorb(const LogOwner& owner, Event& event) {
  const auto take = [&]<class Body>(Body& body) {
    if constexpr (Definition<Body>) absorb(owner, std::move(body));
    return Definition<Body>;
  };
  return std::visit(take, event.body);
}

void Dictionary::absorb(const LogOwner& owner, const event::Membership& membership) {
  if (const Group* group = owner.catalog.add_member(membership, owner.rank))
    define(membership.id, *group, static_cast<int>(membership.index));
}

void Dictionary::absorb(const LogOwner& owner, event::Name name) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      name.text.starts_with("_Z") ? abi::__cxa_demangle(name.text.c_str(), nullptr, nullptr, nullptr) : nullptr,
      std::free);
  names_[name.id] = owner.catalog.intern(demangled ? std::string(demangled.get()) : std::move(name.text));
}

const std::string* Dictionary::name(NameId id) const {
  static const std::string unknown;
  const auto found = names_.find(id);
  return found != names_.end() ? found->second : &unknown;
}

void Dictionary::absorb(const LogOwner& owner, event::Type type) {
  const TypeId id = type.id;
  types_[id] = owner.catalog.intern(std::move(type));
}

void Dictionary::absorb(const LogOwner& owner, event::Group group) {
  const GroupId id = group.id;
  if (const std::shared_ptr<const Group> shared = owner.catalog.intern(std::move(group), owner.world_size)) {
    groups_[id] = {shared.get(), shared->contains(owner.rank) ? shared->index_of.at(owner.rank) : -1,
                   shared->api == Api::kMpi ? shared : nullptr};
  }
}

const RawStack* Dictionary::site(SiteId id) const {
  static const RawStack unknown;
  const auto found = sites_.find(id);
  return found != sites_.end() ? found->second : &unknown;
}

const Group* Dictionary::group(GroupId id) const {
  const auto found = groups_.find(id);
  return found != groups_.end() ? found->second.group : nullptr;
}

bool Dictionary::resolve(event::Call recorded, Nanoseconds time, Call& call) const {
  const auto membership = groups_.find(recorded.group);
  if (membership == groups_.end() || membership->second.index < 0) return false;
  const auto& [own_group, index, lease] = membership->second;
  const bool needs_peer = is_send(recorded.op) || (is_receive(recorded.op) && recorded.peer != kAnyPeer);
  if (recorded.peer >= own_group->size() || (needs_peer && recorded.peer < 0)) return false;
  call = {.rank = own_group->member(index),
          .index = index,
          .group = own_group,
          .site = site(recorded.site),
          .time = time,
          .sequence = recorded.sequence,
          .digest = recorded.digest,
          .peer = recorded.peer,
          .tag = recorded.tag,
          .flags = recorded.flags,
          .op = recorded.op,
          .reduction = recorded.reduction,
          .module = recorded.position.module != 0 ? name(recorded.position.module) : nullptr,
          .step = recorded.position.step,
          .phase = recorded.position.phase,
          .service = recorded.position.service,
          .lease = lease};
  call.operands.reserve(recorded.operands.size());
  for (event::Operand& operand : recorded.operands) {
    static const DataType no_type{.name = "(no type)"};
    if (operand.role == Role::kNewGroup) {
      call.created = group(static_cast<GroupId>(operand.count));
      continue;
    }
    const bool names_neighbor = operand.role == Role::kSendTo || operand.role == Role::kReceiveFrom;
    if (names_neighbor &&
        (operand.extents.size() != 1 || operand.extents[0] < 0 || operand.extents[0] >= own_group->size()))
      return false;
    const auto type = types_.find(operand.type);
    if (type == types_.end() && operand.type != 0) return false;
    call.operands.push_back(
        {operand.role, type != types_.end() ? type->second : &no_type, operand.count, std::move(operand.extents)});
  }
  return call.op != Op::kDeclareGroup || call.created != nullptr;
}

}  // namespace oddrank
