// The first byte chooses who sends the rest: a stranger, a collector with the secret, or the aggregator.
#include "aggregator/digests/clock_alignment.h"
#include "aggregator/digests/record_feeder.h"
#include "launcher/analysis/source_wire.h"
#include "launcher/cluster/channel.h"
#include "launcher/cluster/messages.h"

namespace oddrank {
namespace {

void take_in(const Reply& reply) {
  if (const auto* digests = std::get_if<BlockDigests>(&reply)) {
    BlockDigests total = *digests;
    total.merge(BlockDigests(*digests));
    std::unordered_map<std::uint64_t, Omissions> omitted;
    plan_omissions(total, 8, omitted);
    std::vector<std::vector<Meeting>> meetings(1);
    for (const auto& [key, series] : total.series) {
      for (const auto& [clock, own] : series.meetings_by_clock) meetings.push_back(own.meetings);
    }
    std::vector<ClockOffset> clocks(meetings.size());
    align_clocks(clocks, std::min<std::size_t>(2, clocks.size()), [&](std::size_t index) { return meetings[index]; });
  } else if (const auto* parts = std::get_if<Parts>(&reply)) {
    JobState state(2);
    LogReader reader("rank-0.oddlog", {}, {});
    RecordFeeder feeder;
    for (const Parts::Part& part : parts->parts)
      feeder.add_excerpt({state, 0, reader, ~Nanoseconds{0}}, bytes_in(part.bytes), part.bytes.size());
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
    if (const auto* heartbeat = std::get_if<message::Heartbeat>(&message)) {
      DigestSampleBook book;
      for (const DigestSample& sample : heartbeat->samples) book.add(sample);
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
