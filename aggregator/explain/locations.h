// Builds the part of a finding that says where each rank is: in the source, in a group and in the model.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "aggregator/explain/evidence.h"

namespace oddrank {

// Collects where ranks are, and folds those that behaved alike into one row.
class LocationList {
 public:
  explicit LocationList(const Evidence& evidence) : evidence_(evidence) {}

  void add(const Call& call, std::string_view suffix = "", bool is_stack_essential = false);
  void add(const Calls& calls);
  void add(const Place& place, const std::string& subject, const std::string& detail = "");
  void add(Rank rank, const std::string& activity, const RawStack* stack, bool is_stack_essential = false);
  // If the stack was taken while an exception was being handled, adds where that was raised and returns its type.
  std::string add_handled_exception(Rank rank, const RawStack& stack);
  // Adds what a rank is doing, or how it ended.
  void add_whereabouts(Rank rank, bool is_stack_essential = false);

  // Returns the folded rows in the order added, but with the culprits first.
  std::vector<Location> finish(const Ranks& culprits);

 private:
  struct Row {
    Rank rank;
    std::string activity;
    std::string summary;  // stands in when ranks differ too much, as in a ring
    const std::vector<Frame>* frames;
    bool is_stack_essential;
    bool is_blamed = false;
    std::string_view module;
    Phase phase = Phase::kForward;
    Nanoseconds time = 0;
    std::string subject;
    Nanoseconds previous_call = 0;
    const RawStack* native = nullptr;  // the frames beneath Python's
    std::string plural;                // replaces the activity for several ranks, if it is not empty
  };

  void add_unrecorded(Rank rank);
  void add_wait(Rank rank, const BlockedThread& blocked, bool is_stack_essential);
  [[nodiscard]] std::vector<Location> fold(std::string Row::*text) const;

  const Evidence& evidence_;
  std::vector<Row> rows_;
  std::list<std::vector<Frame>> tracebacks_;
};

// The thread whose stack stands for the rank: the one that communicates or, before any has, one in the user's code.
ThreadId thread_to_show(const RankState& rank, SourceMap& sources);

// "train.py:41", or as much as is known. If the other stack has the same line, the caller that differs.
std::string name_place(const Evidence& evidence, const RawStack* stack, const RawStack* other = nullptr);

// " at train.py:41", to follow a noun. Empty if there is no stack, as is common in dumps.
std::string phrase_place(const Evidence& evidence, const RawStack* stack, const RawStack* other);

// Adds a row for a line that has led to what the finding's other rows show.
void add_cause(const Evidence& evidence, Finding& finding, Rank rank, const std::string& activity,
               const RawStack* site);

// Names the group and the call's number in a finding's heading.
void place_in_group(Finding& finding, const Call& call);
// Names the module and the step in a finding's heading.
void place_in_model(Finding& finding, const Call& call);
void place_in_model(Finding& finding, const Place& place);
// Names the parameter and its module, given its full name.
void name_parameter(Finding& finding, std::string_view parameter);

}  // namespace oddrank
