// Describes Python frames for call sites and stack samples.
#pragma once

#include "tracer/python/frames.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "tracer/log/tail_builder.h"

namespace oddrank::python {

// Turns a code point into file, function and line, on copies, without the GIL and without allocating.
template <class Memory>
class FrameDescriber {
 public:
  // The result lasts until the next call.
  std::optional<FrameView> describe(CodePoint point) {
    PyCodeObject code;
    if (!Memory::copy(&code, point.code, sizeof code) || Py_TYPE(&code) != &PyCode_Type) return std::nullopt;
    return FrameView{FrameKind::kPython, read_text(code.co_filename, file_), read_text(code.co_name, function_),
                     static_cast<std::uint64_t>(std::max(find_line(code, point.offset), 0))};
  }

 private:
  static constexpr std::size_t kMaxLetters = 1024;
  static constexpr std::size_t kMaxLineTableBytes = 1U << 18;
  using Text = std::array<char, 4 * kMaxLetters>;

  int find_line(PyCodeObject& code, int offset) {
    auto* table = reinterpret_cast<PyVarObject*>(line_table_.data());
    if (!Memory::copy(table, code.co_linetable, sizeof *table) || Py_TYPE(table) != &PyBytes_Type) return 0;
    const auto bytes = std::min(static_cast<std::size_t>(table->ob_size), kMaxLineTableBytes);
    if (!Memory::copy(table, code.co_linetable, offsetof(PyBytesObject, ob_sval) + bytes)) return 0;
    table->ob_size = static_cast<Py_ssize_t>(bytes);
    detach_line_lookup(code, reinterpret_cast<PyObject*>(table));
    return PyCode_Addr2Line(&code, offset);
  }

  std::string_view read_text(PyObject* object, Text& text) {
    PyASCIIObject header;
    if (!Memory::copy(&header, object, sizeof header) || Py_TYPE(&header) != &PyUnicode_Type ||
        header.state.compact == 0 || header.state.kind > sizeof(Py_UCS4)) {
      return "?";
    }
    const std::size_t width = header.state.kind;
    const std::size_t letters = std::min(static_cast<std::size_t>(header.length), kMaxLetters);
    const std::size_t start = header.state.ascii != 0 ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    if (!Memory::copy(raw_.data(), reinterpret_cast<const char*>(object) + start, letters * width)) return "?";
    std::size_t length = 0;
    for (std::size_t index = 0; index < letters; ++index) {
      Py_UCS4 letter = 0;
      std::memcpy(&letter, raw_.data() + index * width, width);
      length += encode(letter, text.data() + length);
    }
    return {text.data(), length};
  }

  // Encodes a letter as UTF-8. Python's escapes for undecodable bytes in file names turn back into those bytes.
  static std::size_t encode(Py_UCS4 letter, char* to) {
    if (letter < 0x80 || (letter >= 0xDC80 && letter <= 0xDCFF)) {
      *to = static_cast<char>(letter & 0xFF);
      return 1;
    }
    const std::size_t length = letter < 0x800 ? 2 : letter < 0x10000 ? 3 : 4;
    for (std::size_t index = length - 1; index > 0; --index, letter >>= 6) {
      to[index] = static_cast<char>(0x80 | (letter & 0x3F));
    }
    to[0] = static_cast<char>((0xF00U >> length) | letter);
    return length;
  }

  Text raw_;
  Text file_;
  Text function_;
  // The slack absorbs an entry that is cut off at the end.
  alignas(PyBytesObject) std::array<char, sizeof(PyBytesObject) + kMaxLineTableBytes + 64> line_table_;
};

}  // namespace oddrank::python
