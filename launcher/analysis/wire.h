// Encodes what processes of oddrank send each other: fields in order, numbers as varints.
#pragma once

#include <protozero/varint.hpp>

#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>

namespace oddrank {

struct ProtocolError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t kMaxMessageBytes = 128U << 20;

namespace wire {

// Specialised for types that have no `fields` of their own.
template <class T>
struct Fields;

template <class T>
concept HasFields = requires(T value) {
  value.fields();
}
|| requires(T value) { Fields<T>::of(value); };

template <HasFields T>
auto fields_of(T& value) {
  if constexpr (requires { value.fields(); }) {
    return value.fields();
  } else {
    return Fields<T>::of(value);
  }
}

class Writer {
 public:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
      put(protozero::encode_zigzag64(value));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      protozero::write_varint(std::back_inserter(bytes_), static_cast<std::uint64_t>(value));
    } else if constexpr (HasFields<T>) {
      std::apply([&](const auto&... fields) { (put(fields), ...); }, fields_of(const_cast<T&>(value)));
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), std::is_empty_v<T> ? 0 : sizeof value);
    } else {
      put(value.size());
      for (const auto& element : value) put(element);
    }
  }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  template <class First, class Second>
  void put(const std::pair<First, Second>& pair) {
    put(pair.first);
    put(pair.second);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class... Alternatives>
  void put(const std::variant<Alternatives...>& value) {
    put(value.index());
    std::visit([&](const auto& alternative) { put(alternative); }, value);
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Containers grow only as their elements are read, so a false length costs nothing.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  void get(T& value) {
    if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
      value = static_cast<T>(protozero::decode_zigzag64(number()));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(number());
    } else if constexpr (HasFields<T>) {
      std::apply([&](auto&... fields) { (get(fields), ...); }, fields_of(value));
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      if constexpr (!std::is_empty_v<T>) std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (std::uint64_t left = number(); left != 0; --left) {
        typename T::key_type key{};
        get(key);
        get(value[key]);
      }
    } else {
      for (std::uint64_t left = number(); left != 0; --left) get(value.emplace_back());
    }
  }
  void get(std::string& text) { text = take(number()); }
  template <class First, class Second>
  void get(std::pair<First, Second>& pair) {
    get(pair.first);
    get(pair.second);
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (number() != 0) get(value.emplace());
  }
  template <class... Alternatives>
  void get(std::variant<Alternatives...>& value) {
    std::uint64_t index = number();
    if (index >= sizeof...(Alternatives)) throw ProtocolError("a message is of an unknown kind");
    ((index-- == 0 ? get(value.template emplace<Alternatives>()) : void()), ...);
  }

  [[nodiscard]] bool is_at_end() const { return rest_.empty(); }

 private:
  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) throw ProtocolError("a message is cut short");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }
  std::uint64_t number() {
    try {
      const char* end = rest_.data();
      const std::uint64_t value = protozero::decode_varint(&end, rest_.data() + rest_.size());
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      return value;
    } catch (const protozero::exception&) {
      throw ProtocolError("a message holds a malformed number");
    }
  }

  std::string_view rest_;
};

template <class T>
std::string encode(const T& value) {
  Writer writer;
  writer.put(value);
  return writer.take();
}

// Throws ProtocolError.
template <class T>
T decode(std::string_view bytes) {
  Reader reader(bytes);
  T value{};
  reader.get(value);
  if (!reader.is_at_end()) throw ProtocolError("a message is longer than its contents");
  return value;
}

}  // namespace wire
}  // namespace oddrank
