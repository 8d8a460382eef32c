#pragma once

#include <vector>

#include "tracer/reader/dictionary.h"

namespace oddrank {

// Resolves one log's calls. Those of NCCL beneath another call are left out.
class CallReader {
 public:
  CallReader(Rank rank, int world_size) : rank_(rank), world_size_(world_size) {}

  void add(Event&& event) {
    if (auto* site = std::get_if<event::Site>(&event.body)) dictionary_.define(catalog_, std::move(*site));
    if (auto* name = std::get_if<event::Name>(&event.body)) dictionary_.define(catalog_, std::move(*name));
    if (auto* type = std::get_if<event::Type>(&event.body)) dictionary_.define(catalog_, std::move(*type));
    if (auto* group = std::get_if<event::Group>(&event.body))
      dictionary_.define(catalog_, std::move(*group), rank_, world_size_);
    if (const auto* place = std::get_if<event::Membership>(&event.body)) {
      if (const Group* group = catalog_.seat(*place, rank_))
        dictionary_.define(place->id, *group, static_cast<int>(place->index));
    }
    has_gap |= std::holds_alternative<event::Gap>(event.body);
    auto* recorded = std::get_if<event::Call>(&event.body);
    const CallId parent = recorded != nullptr ? recorded->parent : 0;
    Call call;
    if (recorded == nullptr || !dictionary_.resolve(std::move(*recorded), event.time, call)) return;
    if (call.group->api != Api::kNccl || parent == 0) calls.push_back(std::move(call));
  }

  std::vector<Call> calls;
  bool has_gap = false;

 private:
  Rank rank_;
  int world_size_;
  Catalog catalog_;
  Dictionary dictionary_;
};

}  // namespace oddrank
