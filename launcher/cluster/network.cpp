#include "launcher/cluster/network.h"

#include <fcntl.h>

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <utility>

// Asio needs <utility> and does not include it, so its headers come afterwards.
#include <asio/connect.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/ip/v6_only.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/steady_timer.hpp>
#include <asio/write.hpp>

#include "launcher/cluster/channel.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

using asio::ip::tcp;

constexpr Nanoseconds kTimeToProve = 10 * kSecond;
// Limits unauthenticated peers, which could use up the descriptors. A collector that is turned away calls again.
constexpr std::size_t kMostUnproved = 256;
constexpr std::size_t kReadBytes = 64U << 10;

}  // namespace

struct Network::State {
  explicit State(Listener& owner) : listener(owner) {}

  std::shared_ptr<Connection> add(tcp::socket socket, const Key& key, Channel::Side side);
  void accept_next(const Key& key);
  void drop_unproved(Nanoseconds begun_before, std::size_t most);
  void drop(PeerId peer);

  Listener& listener;
  asio::io_context context{1};
  tcp::acceptor acceptor{context};
  tcp::resolver resolver{context};
  asio::steady_timer pause{context};
  std::map<PeerId, std::shared_ptr<Connection>> connections;
  std::map<PeerId, Nanoseconds> unproved;
  PeerId last_peer = 0;
  std::uint64_t refused = 0;
  std::vector<char> buffer = std::vector<char>(kReadBytes);
};

class Network::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(State& state, PeerId id, tcp::socket socket, const Key& key, Channel::Side side)
      : state_(state), id_(id), socket_(std::move(socket)), channel_(key, side) {}

  void connect(const tcp::endpoint& endpoint) {
    socket_.async_connect(endpoint,
                          [self = shared_from_this()](std::error_code error) { error ? self->fail() : self->start(); });
  }

  void start() {
    std::error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
    write();
    await_input();
  }

  void send(std::string_view message) {
    channel_.send(message);
    write();
  }

  void close() {
    std::error_code ignored;
    socket_.close(ignored);
  }

  [[nodiscard]] bool has_unsent() const { return !writing_.empty(); }

 private:
  // All connections share one buffer, since there may be thousands.
  void await_input() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](std::error_code error) {
      while (!error && self->socket_.is_open()) {
        const std::size_t bytes = self->socket_.read_some(asio::buffer(self->state_.buffer), error);
        if (!error) self->take({self->state_.buffer.data(), bytes});
      }
      error == asio::error::would_block ? self->await_input() : self->fail();
    });
  }

  void take(std::string_view bytes) {
    try {
      const std::vector<std::string> messages = channel_.receive(bytes);
      write();
      if (channel_.is_open() && state_.unproved.erase(id_) != 0) state_.listener.joined(id_);
      for (const std::string& message : messages) {
        if (socket_.is_open()) state_.listener.received(id_, message);
      }
    } catch (const ProtocolError&) {
      ++state_.refused;
      fail();
    }
  }

  void write() {
    if (!writing_.empty() || (writing_ = channel_.take_output()).empty()) return;
    asio::async_write(socket_, asio::buffer(writing_),
                      [self = shared_from_this()](std::error_code error, std::size_t /*bytes*/) {
                        std::string().swap(self->writing_);
                        error ? self->fail() : self->write();
                      });
  }

  void fail() {
    const bool is_known = state_.connections.contains(id_) && !state_.unproved.contains(id_);
    state_.drop(id_);
    if (is_known) state_.listener.left(id_);
  }

  State& state_;
  PeerId id_;
  tcp::socket socket_;
  Channel channel_;
  std::string writing_;
};

std::shared_ptr<Network::Connection> Network::State::add(tcp::socket socket, const Key& key, Channel::Side side) {
  drop_unproved(0, kMostUnproved - 1);
  unproved[++last_peer] = read_clock();
  return connections[last_peer] = std::make_shared<Connection>(*this, last_peer, std::move(socket), key, side);
}

void Network::State::accept_next(const Key& key) {
  acceptor.async_accept([this, key](std::error_code error, tcp::socket socket) {
    if (!error) add(std::move(socket), key, Channel::Side::kListener)->start();
    // After an error, such as a want of descriptors, accepting again at once would spin.
    pause.expires_after(std::chrono::milliseconds(error ? 100 : 0));
    pause.async_wait([this, key](std::error_code /*error*/) { accept_next(key); });
  });
}

void Network::State::drop_unproved(Nanoseconds begun_before, std::size_t most) {
  while (!unproved.empty() && (unproved.begin()->second < begun_before || unproved.size() > most))
    drop(unproved.begin()->first);
}

void Network::State::drop(PeerId peer) {
  unproved.erase(peer);
  if (const auto entry = connections.extract(peer)) entry.mapped()->close();
}

Network::Network(Listener& listener) : state_(std::make_unique<State>(listener)) {}

Network::~Network() = default;

std::uint16_t Network::reserve(std::uint16_t port) {
  tcp::acceptor& acceptor = state_->acceptor;
  std::error_code lacks_ipv6;
  acceptor.open(tcp::v6(), lacks_ipv6);
  lacks_ipv6 ? acceptor.open(tcp::v4()) : acceptor.set_option(asio::ip::v6_only(false));
  fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  acceptor.set_option(tcp::acceptor::reuse_address(port != 0));
  acceptor.bind({lacks_ipv6 ? tcp::v4() : tcp::v6(), port});
  return acceptor.local_endpoint().port();
}

void Network::accept(const Key& key) {
  state_->acceptor.listen();
  state_->accept_next(key);
}

void Network::call(const Key& key, const std::string& address, std::uint16_t port) {
  const auto connect = [state = state_.get(), key](const tcp::endpoint& endpoint) {
    state->add(tcp::socket(state->context), key, Channel::Side::kCaller)->connect(endpoint);
  };
  std::error_code is_name;
  const asio::ip::address numeric = asio::ip::make_address(address, is_name);
  if (!is_name) return connect({numeric, port});
  state_->resolver.cancel();
  state_->resolver.async_resolve(address, std::to_string(port),
                                 [connect](std::error_code /*error*/, const tcp::resolver::results_type& results) {
                                   for (const auto& result : results) connect(result.endpoint());
                                 });
}

void Network::send(PeerId peer, std::string_view message) {
  if (const auto entry = state_->connections.find(peer); entry != state_->connections.end())
    entry->second->send(message);
}

void Network::drop(PeerId peer) { state_->drop(peer); }

bool Network::has_unsent() const {
  return std::ranges::any_of(state_->connections, [](const auto& entry) { return entry.second->has_unsent(); });
}

std::uint64_t Network::refused() const { return state_->refused; }

void Network::run(Nanoseconds timeout, std::span<const int> wakers, const std::function<bool()>& is_done) {
  asio::io_context& context = state_->context;
  const auto is_woken = std::make_shared<bool>(false);
  std::list<asio::posix::stream_descriptor> watched;
  for (const int descriptor : wakers) {
    std::error_code error;
    watched.emplace_back(context).assign(descriptor, error);
    if (!error)
      watched.back().async_wait(asio::posix::stream_descriptor::wait_read,
                                [is_woken](std::error_code) { *is_woken = true; });
  }
  const auto keep_going = asio::make_work_guard(context);
  context.restart();
  context.poll();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(timeout);
  while (!*is_woken && !(is_done && is_done()) && context.run_one_until(deadline) != 0) {
  }
  for (asio::posix::stream_descriptor& descriptor : watched) descriptor.release();
  state_->drop_unproved(read_clock() - std::min(read_clock(), kTimeToProve), kMostUnproved);
}

}  // namespace oddrank
