#include "launcher/flight_recorder/dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace oddrank::flight {
namespace {

constexpr std::size_t kLongestText = 1024;
constexpr std::size_t kMaxFrames = 128;
constexpr std::size_t kMaxHeldBytes = std::size_t{512} << 20;
constexpr std::int64_t kLargestNumber = std::int64_t{1} << 62;
constexpr std::int64_t kMostElements = std::int64_t{1} << 44;

// "[0, 2]". Empty if these are not distinct ranks.
Ranks parse_members(std::string_view text) {
  Ranks members;
  for (std::size_t start = 0; (start = text.find_first_not_of("[], ")) != std::string_view::npos;) {
    Rank rank = 0;
    const auto [end, error] = std::from_chars(text.data() + start, text.data() + text.size(), rank);
    if (error != std::errc() || rank < 0 || rank >= kMaxRanks || members.size() == kMaxRanks) return {};
    members.push_back(rank);
    text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  }
  Ranks sorted = members;
  std::ranges::sort(sorted);
  return std::ranges::adjacent_find(sorted) == sorted.end() ? members : Ranks{};
}

}  // namespace

class DumpSet::Reader {
 public:
  // A pickle can name one value any number of times, so the work is bounded as well as the file.
  Reader(DumpSet& set, const Document& document, std::size_t file_bytes)
      : set_(set), document_(document), work_left_(kWorkPerByte * file_bytes) {}

  Dump read(std::size_t most_entries) {
    const auto [version, table, status, entries] =
        fields(document_.root, "version", "pg_config", "pg_status", "entries");
    if (version == kNothing && entries == kNothing)
      throw BadDump(document_.damage.empty() ? "it is no Flight Recorder dump" : document_.damage);
    if (version != kNothing && !document_.text(version).starts_with("2.") && document_.damage.empty())
      throw BadDump(fmt::format("its format is version '{}', and oddrank reads 2.x", text_of(version)));
    dump_.damage = document_.damage;
    try {
      for_each_item(table, [&](Id item) { read_group(item); });
      read_entries(entries, most_entries);
      // A dump of only the active calls may have none.
      dump_.has_wrapped |= dump_.entries.empty() && document_.size(status) != 0;
    } catch (const BadDump& error) {
      if (dump_.damage.empty()) dump_.damage = error.what();
    }
    if (dump_.entries.empty() && !dump_.damage.empty()) throw BadDump(dump_.damage);
    return std::move(dump_);
  }

 private:
  using Id = Document::Id;
  static constexpr Id kNothing = Document::kNothing;
  static constexpr std::size_t kWorkPerByte = 64;

  void spend(std::size_t work) {
    if (work > work_left_) throw BadDump("it repeats its values far more often than a dump does");
    work_left_ -= work;
  }

  template <class Visitor>
  void for_each_item(Id container, Visitor visit) {
    spend(document_.size(container));
    document_.for_each_item(container, visit);
  }

  template <class... Keys>
  std::array<Id, sizeof...(Keys)> fields(Id map, Keys... keys) {
    const std::array<std::string_view, sizeof...(Keys)> names{keys...};
    std::array<Id, sizeof...(Keys)> values{};
    if (!document_.is(map, Document::Kind::kMap)) return values;
    std::optional<std::string_view> key;
    for_each_item(map, [&](Id item) {
      if (!key) return void(key = document_.text(item));
      const auto index = static_cast<std::size_t>(std::ranges::find(names, *key) - names.begin());
      if (index < names.size()) values[index] = item;
      key.reset();
    });
    return values;
  }

  std::string text_of(Id id) {
    const std::string_view text = document_.text(id).substr(0, kLongestText);
    spend(text.size() / sizeof(Id));
    fresh_bytes_ += sizeof(RawFrame) + text.size();
    return std::string(text);
  }

  std::int64_t number_of(Id id, std::string_view what) const {
    const std::int64_t number = document_.integer(id).value_or(-1);
    if (number < 0 || number > kLargestNumber)
      throw BadDump(fmt::format("entry {} has no valid {}", dump_.entries.size(), what));
    return number;
  }

  void check_memory() const {
    if (set_.held_bytes_ + fresh_bytes_ > kMaxHeldBytes)
      throw BadDump("the distinct stacks and shapes in the dumps take more than 512 MiB");
  }

  template <class Value>
  const Value* intern(std::set<Value>& known, Value value) {
    check_memory();
    const auto [place, is_new] = known.insert(std::move(value));
    set_.held_bytes_ += is_new ? fresh_bytes_ : 0;
    fresh_bytes_ = 0;
    return &*place;
  }

  void read_group(Id item) {
    const auto [name, ranks] = fields(item, "name", "ranks");
    const std::string_view list = document_.text(ranks);
    spend(list.size());
    auto known = set_.member_lists_.find(list);
    if (known == set_.member_lists_.end()) {
      check_memory();
      set_.held_bytes_ += 3 * list.size() + sizeof(RawFrame);
      known = set_.member_lists_.emplace(list, parse_members(list)).first;
    }
    const Ranks& members = known->second;
    if (members.empty()) return;
    dump_.least_world_size = std::max(dump_.least_world_size, std::ranges::max(members) + 1);
    // Gloo before PyTorch 2.16 leaves one row with no name, which numbers the newest group's members from 0.
    if (document_.text(name).empty()) return;
    check_memory();
    set_.held_bytes_ += sizeof(RawFrame) + std::min(document_.size(name), kLongestText);
    dump_.group_table[std::string(document_.text(name).substr(0, kLongestText))] = &members;
  }

  std::vector<Tensor> read_tensors(Id shapes, Id types) {
    std::vector<Tensor> tensors;
    for_each_item(types, [&](Id type) {
      check_memory();
      tensors.push_back({text_of(type), {}});
    });
    if (document_.size(shapes) != tensors.size())
      throw BadDump(fmt::format("entry {} has not as many dtypes as sizes", dump_.entries.size()));
    auto tensor = tensors.begin();
    for_each_item(shapes, [&](Id shape) {
      std::int64_t elements = 1;
      for_each_item(shape, [&](Id size) {
        tensor->sizes.push_back(number_of(size, "size"));
        if (__builtin_mul_overflow(elements, tensor->sizes.back(), &elements) || elements > kMostElements)
          throw BadDump(fmt::format("entry {} has an impossible shape", dump_.entries.size()));
      });
      fresh_bytes_ += sizeof elements * tensor++->sizes.size();
      check_memory();
    });
    return tensors;
  }

  const RawStack* read_stack(Id frames) {
    // PyTorch writes each distinct frame once, so most stacks are known by their frames' numbers.
    std::vector<Id> ids;
    for_each_item(frames, [&](Id frame) {
      if (ids.size() < kMaxFrames) ids.push_back(frame);
    });
    if (const auto known = known_stacks_.find(ids); known != known_stacks_.end()) return known->second;
    RawStack stack;
    for (const Id frame : ids) {
      const auto [name, file, line] = fields(frame, "name", "filename", "line");
      // TORCH_FR_CPP_STACK adds PyTorch's own native frames.
      if (!document_.text(file).ends_with(".py") && !document_.text(file).starts_with('<')) continue;
      stack.push_back({FrameKind::kPython, text_of(file), text_of(name),
                       static_cast<std::uint32_t>(document_.integer(line).value_or(0))});
    }
    constexpr std::size_t kMaxKnownStacks = 1 << 16;
    if (known_stacks_.size() == kMaxKnownStacks) known_stacks_.clear();
    return known_stacks_[ids] = intern(set_.stacks_, std::move(stack));
  }

  const GroupName* read_group_name(Id pair) {
    std::vector<std::string> parts;
    if (document_.size(pair) == 2) for_each_item(pair, [&](Id part) { parts.push_back(text_of(part)); });
    if (parts.size() != 2) throw BadDump(fmt::format("entry {} names no process group", dump_.entries.size()));
    return intern(set_.groups_, {parts[0], parts[1]});
  }

  void read_entry(Id item) {
    const auto [record, group, sequence, name, time, input_sizes, input_types, output_sizes, output_types, state,
                retired, is_message, batch, frames] =
        fields(item, "record_id", "process_group", "collective_seq_id", "profiling_name", "time_created_ns",
               "input_sizes", "input_dtypes", "output_sizes", "output_dtypes", "state", "retired", "is_p2p",
               "p2p_seq_id", "frames");
    dump_.has_wrapped |= number_of(record, "record_id") != std::ssize(dump_.entries);
    const std::string title = text_of(name);
    const std::size_t colon = title.find(':');
    if (colon == std::string::npos) throw BadDump(fmt::format("entry {} names no operation", dump_.entries.size()));
    Entry entry{.operation = intern(set_.operations_, {title.substr(0, colon), title.substr(colon + 1),
                                                       read_tensors(input_sizes, input_types),
                                                       read_tensors(output_sizes, output_types)})};
    entry.group = read_group_name(group);
    entry.stack = read_stack(frames);
    entry.sequence = static_cast<std::uint64_t>(number_of(sequence, "collective_seq_id"));
    entry.batch = static_cast<std::uint64_t>(document_.integer(batch).value_or(0));
    entry.time = static_cast<Nanoseconds>(number_of(time, "time_created_ns"));
    entry.is_message = number_of(is_message, "is_p2p") != 0;
    entry.state = document_.text(state) == "completed" ? State::kCompleted
                  : number_of(retired, "retired") != 0 ? State::kRetired
                                                       : State::kUnfinished;
    dump_.entries.push_back(entry);
  }

  void read_entries(Id entries, std::size_t most) {
    if (entries != kNothing && !document_.is(entries, Document::Kind::kList)) throw BadDump("its entries are no list");
    std::size_t left = document_.size(entries);
    set_.has_dropped_entries_ |= left > most;
    for_each_item(entries, [&](Id item) {
      if (left-- <= most) read_entry(item);
    });
  }

  DumpSet& set_;
  const Document& document_;
  std::size_t work_left_;
  std::size_t fresh_bytes_ = 0;
  std::map<std::vector<Id>, const RawStack*> known_stacks_;
  Dump dump_;
};

void DumpSet::add(Rank rank, std::string_view bytes, std::size_t most_entries) {
  if (bytes.empty()) throw BadDump("it is empty");
  const Document document = bytes.starts_with('\x80') ? parse_pickle(bytes) : parse_json(bytes);
  dumps_[rank] = Reader(*this, document, bytes.size()).read(most_entries);
}

}  // namespace oddrank::flight
