// Holds the plain data of a dump, as read from a pickle or from JSON.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace oddrank::flight {

// The message completes "the dump cannot be read: ...".
struct BadDump : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Values refer to each other by number, so neither deep nesting nor a cycle costs stack or memory.
class Document {
 public:
  using Id = std::uint32_t;
  // A map's items are its keys and values in turn. kOther is null, or what no analysis needs.
  enum class Kind : std::uint8_t { kOther, kInteger, kText, kList, kMap };

  // Stands for what is absent.
  static constexpr Id kNothing = 0;
  static constexpr std::size_t kMaxValues = 12'000'000;

  Id add(Kind kind, std::int64_t number = 0) {
    if (nodes_.size() >= kMaxValues) refuse_size();
    nodes_.push_back({kind, 0, number});
    return static_cast<Id>(nodes_.size() - 1);
  }

  Id add_text(std::string_view text) {
    const Id id = add(Kind::kText, std::ssize(texts_));
    nodes_[id].size = static_cast<std::uint32_t>(text.size());
    texts_ += text;
    return id;
  }

  void append(Id container, Id item) {
    if (!is(container, Kind::kList) && !is(container, Kind::kMap)) throw BadDump("it adds to what is no container");
    if (links_.size() >= kMaxValues) refuse_size();
    Node& node = nodes_[container];
    const auto link = static_cast<std::uint32_t>(links_.size());
    links_.push_back({item, link});
    // A ring: the node names its last link, and that one the first.
    if (node.size++ != 0) std::swap(links_.back().next, links_[static_cast<std::size_t>(node.number)].next);
    node.number = link;
  }

  [[nodiscard]] bool is(Id id, Kind kind) const { return nodes_[id].kind == kind; }
  [[nodiscard]] std::size_t size(Id id) const { return nodes_[id].size; }

  [[nodiscard]] std::optional<std::int64_t> integer(Id id) const {
    return is(id, Kind::kInteger) ? std::optional(nodes_[id].number) : std::nullopt;
  }

  [[nodiscard]] std::string_view text(Id id) const {
    if (!is(id, Kind::kText)) return "";
    return std::string_view(texts_).substr(static_cast<std::size_t>(nodes_[id].number), nodes_[id].size);
  }

  template <class Visitor>
  void for_each_item(Id container, Visitor visit) const {
    if (!is(container, Kind::kList) && !is(container, Kind::kMap)) return;
    auto link = static_cast<std::size_t>(nodes_[container].number);
    for (std::uint32_t left = nodes_[container].size; left != 0; --left) {
      link = links_[link].next;
      visit(links_[link].item);
    }
  }

  Id root = kNothing;
  // Why the reading ended early, if it did. What came before is kept.
  std::string damage;

 private:
  struct Node {
    Kind kind;
    std::uint32_t size;
    std::int64_t number;  // the value, where the text begins, or the last link
  };
  struct Link {
    Id item;
    std::uint32_t next;
  };

  [[noreturn]] static void refuse_size() { throw BadDump("it holds more than 12 million values"); }

  std::deque<Node> nodes_{Node{}};
  std::deque<Link> links_;
  std::string texts_;
};

// Takes only the opcodes that build plain data. Nothing is ever imported or called.
Document parse_pickle(std::string_view bytes);
Document parse_json(std::string_view bytes);

}  // namespace oddrank::flight
