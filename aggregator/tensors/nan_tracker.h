// Follows NaNs and infinities through one rank's operators, from their source to a sink, where they do damage.
//
// Masks, overflows that a gradient scaler discards, and uninitialised memory are full of them. So a NaN counts only
// once it reaches a sink: a parameter, the loss, a number that the program reads, or another rank.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "aggregator/tensors/claims.h"
#include "tracer/log/argument_reader.h"
#include "tracer/reader/dictionary.h"

namespace oddrank {

struct Operation : Place {
  const std::string* name;
  std::vector<std::uint64_t> arguments;
};

struct Source : Operation {
  enum class Nature : std::uint8_t { kComputed, kReceived, kDeliberate };  // kDeliberate is a constant

  Nature nature;
  format::Fingerprint values;
  bool is_from_garbage = false;        // it comes of fresh memory, as when a pipeline works out its shapes
  bool is_inspected = false;           // the program has tested for it
  std::optional<Operation> departure;  // the first collective or send that it went into

  [[nodiscard]] bool is_mask() const { return nature == Nature::kDeliberate && values.nans == 0; }
};
using SourcePtr = std::shared_ptr<Source>;

struct NanSink : Operation {
  enum class Kind : std::uint8_t { kParameter, kLoss, kNumber, kResult };

  Kind kind;
  SourcePtr source;
};

class NanTracker {
 public:
  void add(Place place, event::Enter&& entry, const Dictionary& dictionary);
  void add(event::Leave&& end);
  void add(const format::Fingerprint& fingerprint);
  // Forgets what is being followed, because records are missing.
  void forget();
  // Stops waiting for fingerprints.
  void flush() { advance(0); }

  [[nodiscard]] const std::vector<NanSink>& sinks() const { return sinks_; }
  // The sources on this rank whose NaNs or infinities have gone to other ranks.
  [[nodiscard]] const std::vector<SourcePtr>& departures() const { return departures_; }
  [[nodiscard]] bool uses_scaler() const { return uses_scaler_; }
  [[nodiscard]] bool inspects_results() const { return inspects_results_; }

 private:
  struct Finished : Operation {
    bool moves_data;
    std::uint16_t depth;
    std::vector<std::uint64_t> results;
  };

  struct Inputs {
    SourcePtr worst;
    bool has_constant = false;
    std::vector<std::uint64_t> storages;
    std::vector<std::uint64_t> fresh;
    bool has_hidden = false;
    bool is_scalar = false;
  };

  struct Carrier {
    SourcePtr source;
    bool has_nan;
  };

  void advance(std::size_t most_waiting);
  void follow(Finished& operation, const std::vector<arguments::Tensor>& outputs);
  [[nodiscard]] Inputs read_inputs(const Operation& operation) const;
  void note_use(const Finished& operation, const Inputs& inputs, const std::vector<arguments::Tensor>& outputs);
  void recognise_delivery(Finished& operation, const std::vector<arguments::Tensor>& outputs);
  void note_filling(const Inputs& inputs, const std::vector<arguments::Tensor>& outputs);
  void note_result(const Finished& operation, const Inputs& inputs, const arguments::Tensor& output);
  void note_sink(NanSink::Kind kind, const Operation& operation, const SourcePtr& source);
  void note_departure(const Operation& operation, const SourcePtr& source);

  const Dictionary* dictionary_ = nullptr;
  std::map<ThreadId, Finished> running_;
  std::deque<Finished> waiting_;
  std::map<std::uint64_t, format::Fingerprint> late_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Carrier> carriers_;  // by storage and offset
  std::unordered_map<std::uint64_t, std::uint64_t> fresh_;   // how many of a storage's elements may be anything
  std::map<std::uint64_t, const std::string*> scatterings_;  // their names, by the storage that each has yet to fill
  std::vector<NanSink> sinks_;
  std::vector<SourcePtr> departures_;
  bool uses_scaler_ = false;
  bool inspects_results_ = false;
  bool has_spoilt_parameter_ = false;
};

}  // namespace oddrank
