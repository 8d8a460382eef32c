// Holds the helpers that all JSON output shares.
#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "aggregator/result/finding.h"

namespace oddrank {

using Json = nlohmann::ordered_json;

// Paths and messages need not be valid UTF-8, but JSON must be.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// The hash is text, because JSON's readers round large numbers.
inline Json fingerprint_to_json(const format::Fingerprint& fingerprint) {
  return {{"hash", fmt::format("{:016x}", fingerprint.hash)},
          {"l1", fingerprint.norm},
          {"nans", fingerprint.nans},
          {"infinities", fingerprint.infinities}};
}

inline Json stack_to_json(const std::vector<Frame>& stack) {
  Json frames = Json::array();
  for (const Frame& frame : stack) {
    Json& entry = frames.emplace_back(Json{{"file", frame.file.empty() ? Json() : Json(frame.file)},
                                           {"line", frame.file.empty() ? Json() : Json(frame.line)},
                                           {"function", frame.function},
                                           {"user_code", frame.is_user_code}});
    if (frame.binary.empty()) continue;
    entry["binary"] = frame.binary;
    entry["offset"] = frame.offset;
  }
  return frames;
}

}  // namespace oddrank
