#include "tracer/log/dictionary.h"

namespace oddrank {

const DataType* Catalog::intern(event::Type type) {
  std::erase_if(type.signature, [](const format::TypeRun& run) { return run.count == 0; });
  std::uint64_t key = mix(mix(mix(type.flags, type.name), type.bytes), type.repeat);
  for (const format::TypeRun& run : type.signature) key = mix(mix(key, run.basic), run.count);
  DataType value{std::move(type.name), type.bytes, std::move(type.signature), type.repeat, type.flags};
  return &types_.try_emplace(key, std::move(value)).first->second;
}

const Group* Catalog::intern(event::Group group, int world_size) {
  if (const auto known = groups_.find(group.key); known != groups_.end()) return &known->second;
  Group value{group.api, std::move(group.name), std::move(group.description), expand(group.members),
              static_cast<int>(group.first_side)};
  for (int index = 0; index < value.size(); ++index) {
    if (value.member(index) >= world_size || !value.index_of.emplace(value.member(index), index).second) return nullptr;
  }
  return &groups_.emplace(group.key, std::move(value)).first->second;
}

void Dictionary::define(Catalog& catalog, event::Type type) {
  const TypeId id = type.id;
  types_[id] = catalog.intern(std::move(type));
}

void Dictionary::define(Catalog& catalog, event::Group group, Rank rank, int world_size) {
  const GroupId id = group.id;
  if (const Group* shared = catalog.intern(std::move(group), world_size)) {
    groups_[id] = {shared, shared->contains(rank) ? shared->index_of.at(rank) : -1};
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
  const auto [own_group, index] = membership->second;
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
          .reduction = recorded.reduction};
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
