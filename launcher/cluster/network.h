// Carries messages between nodes over TCP.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "launcher/cluster/invitation.h"
#include "tracer/log/vocabulary.h"

namespace oddrank {

using PeerId = std::uint64_t;

// TCP connections that each carry a Channel. Nothing happens except within `run`, and on its thread.
class Network {
 public:
  // Is told of peers and their messages, but never of a peer that has not proved that it has the key.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void joined(PeerId peer) = 0;
    // If it throws ProtocolError, the peer is dropped.
    virtual void received(PeerId peer, std::string_view message) = 0;
    virtual void left(PeerId peer) = 0;
  };

  explicit Network(Listener& listener);
  ~Network();

  // Reserves a port, any if it is 0, without accepting anything on it yet. Throws std::system_error.
  std::uint16_t reserve(std::uint16_t port);
  void accept(const Key& key);
  void call(const Key& key, const std::string& address, std::uint16_t port);

  void send(PeerId peer, std::string_view message);
  // Closes the connection without telling the listener.
  void drop(PeerId peer);
  [[nodiscard]] bool has_unsent() const;
  [[nodiscard]] std::uint64_t refused() const;

  // Returns when the time is up, one of the descriptors is readable, or `is_done`.
  void run(Nanoseconds timeout, std::span<const int> wakers = {}, const std::function<bool()>& is_done = nullptr);

 private:
  class Connection;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace oddrank
