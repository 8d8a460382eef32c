// The first byte chooses who sends the rest: a stranger, a collector with the secret, or the aggregator.
#include "aggregator/digests/clock_alignment.h"
#include "aggregator/digests/record_feeder.h"
#include "launcher/cluster/channel.h"
#include "launcher/cluster/messages.h"
#include "launcher/analysis/source_wire.h"

namespace oddrank {
namespace {

void take_in(const Reply& reply) {
  if (const auto* tally = std::get_if<Tally>(&reply)) {
    Tally total = *tally;
    total.merge(Tally(*tally));
    std::unordered_map<std::uint64_t, Statistics> omitted;
    plan_omissions(total, omitted);
    ClockOffsets offsets{{0, 0}};
    align_clocks(total, offsets);
  } else if (const auto* parts = std::get_if<Parts>(&reply)) {
    World world(2);
    LogReader reader("rank-0.oddlog", {}, {});
    RecordFeeder feeder;
    for (const Parts::Part& part : parts->parts)
      feeder.add_excerpt({world, 0, reader, ~Nanoseconds{0}}, bytes_in(part.bytes), part.bytes.size());
  }
}

void receive(char sender, std::string_view bytes) {
  if (sender == 's') {
    Channel channel(Key{}, Channel::Side::kListener, {});
    if (!channel.receive(bytes).empty() || channel.is_open()) std::abort();
  } else if (sender == 'a') {
    wire::decode<message::ToCollector>(bytes);
  } else {
    const auto message = wire::decode<message::ToAggregator>(bytes);
    if (const auto* reply = std::get_if<Reply>(&message)) take_in(*reply);
    if (const auto* pulse = std::get_if<message::Pulse>(&message)) {
      CheckpointBook book;
      for (const Checkpoint& checkpoint : pulse->checkpoints) book.add(checkpoint);
    }
  }
}

}  // namespace
}  // namespace oddrank

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    if (size != 0) oddrank::receive(data[0], {data + 1, size - 1});
  } catch (const oddrank::ProtocolError&) {
    // That is the refusal.
  }
  return 0;
}
