#include "launcher/cluster/channel.h"

#include <sodium.h>
#include <zstd.h>

#include "tracer/reader/records.h"

namespace oddrank {
namespace {

// The last letter is the protocol's version. Both ends come from one release.
constexpr std::string_view kProtocolName = "oddrank1";
constexpr std::size_t kGreetingBytes = kProtocolName.size() + sizeof(Channel::Nonce);
constexpr std::size_t kTagBytes = crypto_aead_chacha20poly1305_ietf_ABYTES;
constexpr std::size_t kLengthBytes = sizeof(std::uint32_t);
constexpr char kPlain = 'p';
constexpr char kCompressed = 'z';

unsigned char* unsigned_data(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }
const unsigned char* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

Channel::Nonce fresh_nonce() {
  Channel::Nonce nonce{};
  randombytes_buf(nonce.data(), nonce.size());
  return nonce;
}

auto number_as_nonce(std::uint64_t number) {
  std::array<unsigned char, crypto_aead_chacha20poly1305_ietf_NPUBBYTES> nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  return nonce;
}

Key derive_key(const Key& key, std::string_view from, std::string_view to, bool is_from_caller) {
  const std::string input = std::string(from).append(to).append(1, is_from_caller ? 'c' : 'l');
  Key derived{};
  crypto_generichash(derived.data(), derived.size(), unsigned_data(std::string_view(input)), input.size(), key.data(),
                     key.size());
  return derived;
}

std::string compress_message(std::string_view message) {
  constexpr std::size_t kShortest = 512;
  if (message.size() < kShortest) return kPlain + std::string(message);
  std::string packed(1 + ZSTD_compressBound(message.size()), kCompressed);
  const std::size_t size = ZSTD_compress(packed.data() + 1, packed.size() - 1, message.data(), message.size(), 1);
  if (size >= message.size()) return kPlain + std::string(message);
  packed.resize(1 + size);
  return packed;
}

std::string expand_message(std::string_view packed) {
  if (packed.starts_with(kPlain)) return std::string(packed.substr(1));
  if (!packed.starts_with(kCompressed)) throw ProtocolError("a message is of an unknown form");
  packed.remove_prefix(1);
  const std::uint64_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > kMaxMessageBytes) throw ProtocolError("a message is too long");
  std::string message(size, '\0');
  if (ZSTD_decompress(message.data(), size, packed.data(), packed.size()) != size)
    throw ProtocolError("a message cannot be unpacked");
  return message;
}

}  // namespace

Channel::Channel(const Key& key, Side side) : Channel(key, side, fresh_nonce()) {}

Channel::Channel(const Key& key, Side side, const Nonce& nonce) : key_(key), side_(side), nonce_(nonce) {
  if (sodium_init() < 0) throw ProtocolError("libsodium cannot start");
  // The listener says nothing to a stranger.
  if (side == Side::kCaller) greet();
}

void Channel::greet() { output_.append(kProtocolName).append(nonce_.begin(), nonce_.end()); }

void Channel::take_greeting(std::string_view greeting) {
  const std::string own(nonce_.begin(), nonce_.end());
  const std::string_view theirs = greeting.substr(kProtocolName.size());
  sending_key_ = derive_key(key_, own, theirs, side_ == Side::kCaller);
  receiving_key_ = derive_key(key_, theirs, own, side_ != Side::kCaller);
  has_keys_ = true;
  side_ == Side::kCaller ? send("") : greet();
}

std::vector<std::string> Channel::receive(std::string_view bytes) {
  input_ += bytes;
  std::string_view rest = input_;
  if (!has_keys_) {
    if (!kProtocolName.starts_with(rest.substr(0, kProtocolName.size())))
      throw ProtocolError("it does not speak this protocol");
    if (rest.size() < kGreetingBytes) return {};
    take_greeting(rest.substr(0, kGreetingBytes));
    rest.remove_prefix(kGreetingBytes);
  }
  std::vector<std::string> messages;
  while (rest.size() >= kLengthBytes) {
    const std::size_t length = load<std::uint32_t>(bytes_in(rest));
    if (length <= kTagBytes || length > kTagBytes + 1 + (is_open() ? kMaxMessageBytes : 0))
      throw ProtocolError("a message is too long");
    if (rest.size() < kLengthBytes + length) break;
    const bool is_proof = !is_open();
    std::string message = expand_message(unseal(rest.substr(kLengthBytes, length)));
    rest.remove_prefix(kLengthBytes + length);
    if (!is_proof) messages.push_back(std::move(message));
    if (is_proof && side_ == Side::kListener) send("");
  }
  input_.erase(0, input_.size() - rest.size());
  if (input_.empty()) input_.shrink_to_fit();
  return messages;
}

std::string Channel::unseal(std::string_view frame) {
  std::string plain(frame.size() - kTagBytes, '\0');
  if (crypto_aead_chacha20poly1305_ietf_decrypt(unsigned_data(plain), nullptr, nullptr, unsigned_data(frame),
                                                frame.size(), nullptr, 0, number_as_nonce(received_).data(),
                                                receiving_key_.data()) != 0) {
    throw ProtocolError("it does not have the job's secret");
  }
  ++received_;
  return plain;
}

void Channel::send(std::string_view message) {
  if (message.size() > kMaxMessageBytes) throw ProtocolError("a message is too long");
  const std::string plain = compress_message(message);
  const auto length = static_cast<std::uint32_t>(plain.size() + kTagBytes);
  output_.append(reinterpret_cast<const char*>(&length), sizeof length);
  output_.resize(output_.size() + length);
  crypto_aead_chacha20poly1305_ietf_encrypt(unsigned_data(output_) + output_.size() - length, nullptr,
                                            unsigned_data(std::string_view(plain)), plain.size(), nullptr, 0, nullptr,
                                            number_as_nonce(sent_++).data(), sending_key_.data());
}

}  // namespace oddrank
