#include "launcher/cluster/invitation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sodium.h>

#include <sstream>

#include "tracer/base/environment.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostAddresses = 16;

// IPv4 first. Loopback comes last, and serves only nodes that share this host's network.
std::vector<std::string> own_addresses() {
  std::vector<std::string> addresses;
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) interfaces = nullptr;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = interfaces; entry != nullptr && addresses.size() + 2 < kMostAddresses;
         entry = entry->ifa_next) {
      const bool is_usable = entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == family &&
                             (entry->ifa_flags & IFF_UP) != 0 && (entry->ifa_flags & IFF_LOOPBACK) == 0;
      std::array<char, NI_MAXHOST> text{};
      const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
      if (!is_usable || getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
        continue;
      // A link-local address means nothing without this host's name for the link.
      if (std::string_view(text.data()).find('%') == std::string_view::npos) addresses.emplace_back(text.data());
    }
  }
  freeifaddrs(interfaces);
  addresses.emplace_back("127.0.0.1");
  return addresses;
}

}  // namespace

std::string random_word(std::size_t bytes) {
  std::vector<unsigned char> random(bytes);
  randombytes_buf(random.data(), random.size());
  return fmt::format("{:02x}", fmt::join(random, ""));
}

Invitation Invitation::issue(std::uint16_t port) { return {random_word(sizeof(Key)), port, own_addresses()}; }

std::optional<Invitation> Invitation::parse(const std::string& text) {
  std::istringstream words(text);
  Invitation invitation;
  words >> invitation.secret >> invitation.port;
  for (std::string address; invitation.addresses.size() < kMostAddresses && words >> address;)
    invitation.addresses.push_back(address);
  if (invitation.addresses.empty() || invitation.port == 0 || invitation.secret.size() != 2 * sizeof(Key))
    return std::nullopt;
  return invitation;
}

std::string Invitation::to_text() const { return fmt::format("{} {} {}", secret, port, fmt::join(addresses, " ")); }

Key Invitation::key() const {
  const char* own = std::getenv(settings::kUserSecret);
  const std::string both = secret + (own != nullptr ? own : "");
  Key key{};
  crypto_generichash(key.data(), key.size(), reinterpret_cast<const unsigned char*>(both.data()), both.size(), nullptr,
                     0);
  return key;
}

}  // namespace oddrank
