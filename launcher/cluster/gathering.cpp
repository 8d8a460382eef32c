#include "launcher/cluster/gathering.h"

#include <fmt/format.h>

#include <cstring>

#include "launcher/analysis/examiner.h"
#include "launcher/base/console.h"
#include "launcher/cluster/log_delivery.h"

namespace oddrank {
namespace {

struct Delivery {
  Node* node;
  std::vector<LogInfo> due;  // the logs still to come; the last is on its way
  std::unique_ptr<PackedLogFile> file;
  bool is_whole = false;
};

Delivery begin_delivery(Node& node, const std::filesystem::path& folder) {
  Reply reply = node.answer();
  auto* listing = std::get_if<Listing>(&reply);
  if (listing == nullptr) return {&node};
  for (const std::string& problem : listing->problems) store_explanation(folder, problem);
  std::erase_if(listing->logs, [](const LogInfo& log) { return !log.is_local; });
  const bool are_names_proper =
      std::erase_if(listing->logs, [](const LogInfo& log) { return !PackedLogFile::is_proper_name(log.name); }) == 0;
  return {&node, std::move(listing->logs), nullptr, are_names_proper};
}

// Returns the log if this part was its last.
std::optional<LogInfo> take_part(Delivery& delivery) {
  const Reply reply = delivery.node->answer();
  const auto* parts = std::get_if<Parts>(&reply);
  const Parts::Part* part = parts != nullptr && parts->parts.size() == 1 ? &parts->parts.front() : nullptr;
  const bool is_stored =
      part != nullptr && delivery.file->append(part->bytes) && (part->has_more || delivery.file->finish());
  if (part != nullptr && !is_stored) {
    say(fmt::format("cannot store {}: {}. It remains on node {}", delivery.due.back().name, std::strerror(errno),
                    delivery.node->host()));
  }
  if (is_stored && part->has_more) return std::nullopt;
  delivery.file.reset();
  delivery.is_whole &= is_stored;
  LogInfo log = std::move(delivery.due.back());
  delivery.due.pop_back();
  return is_stored ? std::optional(std::move(log)) : std::nullopt;
}

}  // namespace

std::vector<std::string> gather_logs(const std::vector<Node*>& nodes, const std::filesystem::path& folder,
                                     JobFile& job_file) {
  for (Node* node : nodes) node->ask(request::List{});
  std::vector<Delivery> deliveries;
  std::size_t total = 0;
  for (Node* node : nodes) total += deliveries.emplace_back(begin_delivery(*node, folder)).due.size();

  ProgressLine progress;
  progress.begin("gathering", total);
  std::vector<std::string> names;
  while (std::ranges::any_of(deliveries, [](const Delivery& delivery) { return !delivery.due.empty(); })) {
    for (Delivery& delivery : deliveries) {
      if (delivery.due.empty()) continue;
      delivery.node->ask(request::Fetch{delivery.due.back().name, !delivery.file});
      if (!delivery.file) delivery.file = std::make_unique<PackedLogFile>(folder, delivery.due.back().name);
    }
    for (Delivery& delivery : deliveries) {
      const std::optional<LogInfo> log = delivery.due.empty() ? std::nullopt : take_part(delivery);
      if (!log) continue;
      const std::int64_t offset =
          job_file.clock_offsets.try_emplace(log->name, delivery.node->clock_offset().value_or(0)).first->second;
      job_file.observations.try_emplace(log->name, shifted(log->observation, offset));
      names.push_back(log->name);
      progress.advance();
    }
  }
  for (const Delivery& delivery : deliveries) delivery.node->send(message::Gathered{delivery.is_whole});
  return names;
}

}  // namespace oddrank
