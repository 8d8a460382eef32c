#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <vector>

#include "launcher/flight_recorder/document.h"

namespace oddrank::flight {
namespace {

// Receives nlohmann-json's SAX events. Each value joins its container at once, so damage loses only what follows.
class DocumentBuilder {
 public:
  DocumentBuilder(Document& document, std::size_t length) : document_(document), length_(length) {}

  bool null() { return attach(Document::kNothing); }
  bool boolean(bool value) { return number_integer(value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return attach(document_.add(Document::Kind::kInteger, value)); }
  bool number_unsigned(std::uint64_t value) { return number_integer(static_cast<std::int64_t>(value)); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return null(); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return null(); }
  bool string(std::string& text) { return attach(document_.add_text(text)); }
  bool key(std::string& text) { return string(text); }
  bool start_object(std::size_t /*size*/) { return open(Document::Kind::kMap); }
  bool start_array(std::size_t /*size*/) { return open(Document::Kind::kList); }
  bool end_object() { return end_array(); }

  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) const {
    throw BadDump(position > length_ ? "it is cut short" : fmt::format("it is not valid JSON at byte {}", position));
  }

 private:
  bool attach(Document::Id id) {
    if (open_.empty()) {
      document_.root = id;
    } else {
      document_.append(open_.back(), id);
    }
    return true;
  }

  bool open(Document::Kind kind) {
    constexpr std::size_t kMaxDepth = 64;
    if (open_.size() == kMaxDepth) throw BadDump("it is nested too deeply");
    const Document::Id container = document_.add(kind);
    attach(container);
    open_.push_back(container);
    return true;
  }

  Document& document_;
  std::size_t length_;
  std::vector<Document::Id> open_;
};

}  // namespace

Document parse_json(std::string_view bytes) {
  Document document;
  DocumentBuilder builder(document, bytes.size());
  try {
    nlohmann::json::sax_parse(bytes, &builder);
  } catch (const BadDump& error) {
    document.damage = error.what();
  }
  return document;
}

}  // namespace oddrank::flight
