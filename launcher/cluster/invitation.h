// Defines the invitation, which gives collectors the aggregator's addresses and the job's secret.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace oddrank {

using Key = std::array<unsigned char, 32>;

// What a collector needs to reach its aggregator. It travels in the job's environment, or through its store.
struct Invitation {
  std::string secret;
  std::uint16_t port = 0;
  std::vector<std::string> addresses;

  // Makes an invitation with a new secret, and this host's addresses.
  static Invitation issue(std::uint16_t port);
  static std::optional<Invitation> parse(const std::string& text);

  [[nodiscard]] std::string to_text() const;
  // Derives the key from the secret and from ODDRANK_SECRET, which users may set on all nodes.
  [[nodiscard]] Key key() const;
};

// Hexadecimal, from the system's random numbers.
std::string random_word(std::size_t bytes);

}  // namespace oddrank
