// Authenticates and encrypts the messages between a collector and the aggregator.
#pragma once

#include <string>
#include <vector>

#include <utility>
#include "launcher/analysis/wire.h"
#include "launcher/cluster/invitation.h"

namespace oddrank {

// One end of a connection, without the socket: it turns messages into bytes and back.
//
// Each end sends a greeting with a random number, derives a key for each direction from both and the job's key, and
// proves that with an empty message. Every message is then compressed if that helps, encrypted, and numbered.
class Channel {
 public:
  enum class Side : std::uint8_t { kCaller, kListener };
  using Nonce = std::array<unsigned char, 32>;

  Channel(const Key& key, Side side);
  Channel(const Key& key, Side side, const Nonce& nonce);

  // Returns the messages that these bytes complete. Throws ProtocolError, after which the connection is of no use.
  std::vector<std::string> receive(std::string_view bytes);
  // May be called only once the channel is open.
  void send(std::string_view message);
  // Takes the bytes that are due to go to the other end.
  std::string take_output() { return std::exchange(output_, {}); }

  // The other end has proved that it has the key.
  [[nodiscard]] bool is_open() const { return received_ != 0; }

 private:
  void greet();
  void take_greeting(std::string_view greeting);
  std::string unseal(std::string_view frame);

  Key key_;
  Side side_;
  Nonce nonce_;
  bool has_keys_ = false;
  Key sending_key_{};
  Key receiving_key_{};
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::string input_;
  std::string output_;
};

}  // namespace oddrank
