#include "aggregator/tensors/nan_tracker.h"

#include <algorithm>

namespace oddrank {
namespace {

constexpr std::size_t kMaxWaiting = 1U << 14;
constexpr std::size_t kMaxStorages = 1U << 16;
constexpr std::size_t kMaxKept = 256;

bool communicates(const Operation& operation) {
  return operation.name->starts_with("c10d::") || operation.name->starts_with("_c10d_functional");
}

std::uint64_t elements_in(const arguments::Tensor& tensor) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : tensor.shape) count *= size;
  return count;
}

// Printing a tensor tests it too, but does nothing about what it finds.
bool is_printing(const Operation& operation) {
  return !operation.site->empty() && operation.site->front().file.ends_with("/_tensor_str.py");
}

}  // namespace

void NanTracker::add(Place place, event::Enter&& entry, const Dictionary& dictionary) {
  if (has_spoilt_parameter_) return;
  dictionary_ = &dictionary;
  running_[entry.thread] = {{place, dictionary.name(entry.position.operation), std::move(entry.arguments)},
                            entry.moves_data != 0,
                            entry.position.depth};
}

void NanTracker::add(event::Leave&& end) {
  const auto running = running_.find(end.thread);
  if (running == running_.end() || running->second.depth != end.depth) return;
  waiting_.emplace_back(std::move(running->second)).results = std::move(end.results);
  running_.erase(running);
  advance(kMaxWaiting);
}

void NanTracker::add(const format::Fingerprint& fingerprint) {
  late_.emplace(fingerprint.ticket, fingerprint);
  if (late_.size() > kMaxWaiting) late_.erase(late_.begin());
  advance(kMaxWaiting);
}

void NanTracker::forget() {
  flush();
  running_.clear();
  carriers_.clear();
  fresh_.clear();
}

void NanTracker::advance(std::size_t most_waiting) {
  std::vector<arguments::Tensor> outputs;
  for (; !waiting_.empty(); waiting_.pop_front()) {
    outputs.clear();
    arguments::Reader(waiting_.front().results)
        .scan([&](const arguments::Tensor& tensor) { outputs.push_back(tensor); }, [](double) {});
    const auto is_awaited = [&](const arguments::Tensor& output) {
      return output.ticket != 0 && !late_.contains(output.ticket);
    };
    if (waiting_.size() <= most_waiting && std::ranges::any_of(outputs, is_awaited)) return;
    for (arguments::Tensor& output : outputs) {
      if (const auto late = late_.find(output.ticket); late != late_.end() && late->second.is_taken())
        output.fingerprint = late->second;
    }
    if (!has_spoilt_parameter_) follow(waiting_.front(), outputs);
  }
}

NanTracker::Inputs NanTracker::read_inputs(const Operation& operation) const {
  Inputs inputs;
  std::tuple<bool, Source::Nature, Nanoseconds> best;
  const auto on_tensor = [&](const arguments::Tensor& tensor) {
    inputs.has_hidden |= !tensor.has(arguments::tensor_flags::kPlaced);
    inputs.storages.push_back(tensor.storage);
    if (fresh_.contains(tensor.storage)) inputs.fresh.push_back(tensor.storage);
    inputs.is_scalar = elements_in(tensor) == 1;
    for (auto carrier = carriers_.lower_bound({tensor.storage, 0});
         carrier != carriers_.end() && carrier->first.first == tensor.storage; ++carrier) {
      const SourcePtr& source = carrier->second.source;
      const std::tuple rank(!carrier->second.has_nan, source->nature, source->time);
      if (!inputs.worst || rank < best) std::tie(inputs.worst, best) = std::tie(source, rank);
    }
  };
  arguments::Reader(operation.arguments).scan(on_tensor, [&](double real) {
    inputs.has_constant |= !std::isfinite(real);
  });
  return inputs;
}

void NanTracker::follow(Finished& operation, const std::vector<arguments::Tensor>& outputs) {
  if (carriers_.size() > kMaxStorages) carriers_.clear();
  if (fresh_.size() > kMaxStorages) fresh_.clear();
  if (!operation.moves_data) {
    if (outputs.empty() || operation.name->find("empty") == std::string::npos) return;
    const std::uint64_t storage = outputs.front().storage;
    carriers_.erase(carriers_.lower_bound({storage, 0}), carriers_.lower_bound({storage + 1, 0}));
    fresh_[storage] = elements_in(outputs.front());
    return;
  }
  recognise_delivery(operation, outputs);
  uses_scaler_ |= operation.name->starts_with("aten::_amp_");
  const bool is_finite = std::ranges::all_of(
      outputs, [](const arguments::Tensor& output) { return !output.fingerprint || output.fingerprint->is_finite(); });
  const Inputs inputs = carriers_.empty() && fresh_.empty() && is_finite ? Inputs{} : read_inputs(operation);
  if (inputs.worst) note_use(operation, inputs, outputs);
  for (const arguments::Tensor& output : outputs) {
    if (output.fingerprint) note_result(operation, inputs, output);
  }
  if (!fresh_.empty()) note_filling(inputs, outputs);
}

// Gloo reduces into a buffer of its own, and copies a rank's share out of that when the rank waits.
void NanTracker::recognise_delivery(Finished& operation, const std::vector<arguments::Tensor>& outputs) {
  if (scatterings_.size() > kMaxKept) scatterings_.clear();
  const bool is_scattering = communicates(operation) && operation.name->find("reduce_scatter") != std::string::npos;
  for (const arguments::Tensor& output : outputs) {
    const auto awaited = scatterings_.extract(output.storage);
    if (is_scattering) scatterings_.emplace(output.storage, operation.name);
    if (awaited && *operation.name == "aten::copy_") operation.name = awaited.mapped();
  }
}

// What is computed from uninitialised memory is as meaningless as that memory.
void NanTracker::note_filling(const Inputs& inputs, const std::vector<arguments::Tensor>& outputs) {
  const bool reads_garbage = std::ranges::any_of(inputs.fresh, [&](std::uint64_t storage) {
    return std::ranges::count(outputs, storage, &arguments::Tensor::storage) == 0;
  });
  for (const arguments::Tensor& output : outputs) {
    const bool is_new = std::ranges::count(inputs.storages, output.storage) == 0;
    const auto fresh = fresh_.find(output.storage);
    if (reads_garbage && is_new) {
      fresh_[output.storage] = elements_in(output);
    } else if (fresh != fresh_.end() && (is_new || elements_in(output) >= fresh->second)) {
      fresh_.erase(fresh);
    } else if (fresh != fresh_.end()) {
      fresh->second -= elements_in(output);
    }
  }
}

void NanTracker::note_use(const Finished& operation, const Inputs& inputs,
                          const std::vector<arguments::Tensor>& outputs) {
  const bool is_test = *operation.name == "aten::nan_to_num" || *operation.name == "aten::nan_to_num_" ||
                       (!outputs.empty() && *dictionary_->name(outputs.front().head.type) == "b8");
  bool is_nan = false;
  arguments::Reader(operation.results)
      .scan([](const arguments::Tensor&) {}, [&](double real) { is_nan = std::isnan(real); });
  if (communicates(operation)) {
    note_departure(operation, inputs.worst);
  } else if (is_test && !is_printing(operation)) {
    inputs.worst->is_inspected = true;
    inspects_results_ |= inputs.worst->nature == Source::Nature::kReceived;
  } else if (is_nan || (is_test && inputs.worst->values.nans != 0)) {
    note_sink(NanSink::Kind::kNumber, operation, inputs.worst);
  } else if (*operation.name == "aten::ones_like" && inputs.is_scalar && !operation.site->empty() &&
             operation.site->front().function == "_make_grads") {
    note_sink(NanSink::Kind::kLoss, operation, inputs.worst);
  }
}

void NanTracker::note_result(const Finished& operation, const Inputs& inputs, const arguments::Tensor& output) {
  const format::Fingerprint& values = *output.fingerprint;

  if (values.is_finite()) {
    carriers_.erase({output.storage, output.offset});
    return;
  }
  // A mask is no cause of the NaN that comes of masking everything.
  SourcePtr source = inputs.worst && !(inputs.worst->is_mask() && values.nans != 0) ? inputs.worst : nullptr;
  // The result of a functional collective is wrapped, and its wait is not seen.
  const bool is_received = communicates(operation) || (!source && inputs.has_hidden);
  if (is_received || !source) {
    const bool is_deliberate = !inputs.worst && inputs.has_constant;
    source = std::make_shared<Source>(Source{operation,
                                             is_received     ? Source::Nature::kReceived
                                             : is_deliberate ? Source::Nature::kDeliberate
                                                             : Source::Nature::kComputed,
                                             values, !is_received && !inputs.fresh.empty()});
  }
  carriers_[{output.storage, output.offset}] = {source, values.nans != 0};
  if (is_received) note_sink(NanSink::Kind::kResult, operation, source);
  if (output.has(arguments::tensor_flags::kParameter) && !source->is_mask()) {
    note_sink(NanSink::Kind::kParameter, operation, source);
    has_spoilt_parameter_ = true;
  }
}

// Keeps, for each kind and source line, the first sink whose NaN the program has not dealt with.
void NanTracker::note_sink(NanSink::Kind kind, const Operation& operation, const SourcePtr& source) {
  const auto known = std::ranges::find_if(sinks_, [&](const NanSink& sink) {
    return sink.kind == kind && sink.source->site == source->site &&
           (sink.source->values.nans != 0) == (source->values.nans != 0);
  });
  if (known != sinks_.end() && !known->source->is_inspected && !known->source->is_from_garbage) return;
  if (known != sinks_.end()) sinks_.erase(known);
  if (sinks_.size() < kMaxKept || kind == NanSink::Kind::kParameter) sinks_.push_back({operation, kind, source});
}

void NanTracker::note_departure(const Operation& operation, const SourcePtr& source) {
  if (source->departure || source->nature == Source::Nature::kReceived) return;
  source->departure = operation;
  if (departures_.size() == kMaxKept) {
    const auto harmless = std::ranges::find_if(departures_, [&](const SourcePtr& old) {
      return uses_scaler_ || old->is_inspected || old->is_from_garbage || old->nature == Source::Nature::kDeliberate;
    });
    if (harmless == departures_.end()) return;
    departures_.erase(harmless);
  }
  departures_.push_back(source);
}

}  // namespace oddrank
