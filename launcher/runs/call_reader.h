// Resolves one log's calls, leaving out the NCCL calls that lie beneath another call.
#pragma once

#include <vector>

#include "tracer/reader/dictionary.h"

namespace oddrank {

class CallReader {
 public:
  // Readers share a catalog, so that a group's members are listed once and not for each of them.
  CallReader(Catalog& catalog, Rank rank, int world_size) : catalog_(catalog), rank_(rank), world_size_(world_size) {}

  void add(Event&& event) {
    if (dictionary_.absorb({catalog_, rank_, world_size_}, event)) return;
    has_gap |= std::holds_alternative<event::Gap>(event.body);
    auto* recorded = std::get_if<event::Call>(&event.body);
    const CallId parent = recorded != nullptr ? recorded->parent : 0;
    Call call;
    if (recorded == nullptr || !dictionary_.resolve(std::move(*recorded), event.time, call)) return;
    if (!call.library().launches_kernels || parent == 0) calls.push_back(std::move(call));
  }

  std::vector<Call> calls;
  bool has_gap = false;

 private:
  Catalog& catalog_;
  Rank rank_;
  int world_size_;
  Dictionary dictionary_;
};

}  // namespace oddrank
