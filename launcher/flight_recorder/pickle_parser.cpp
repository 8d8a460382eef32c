#include <fmt/format.h>

#include <cstring>
#include <vector>

#include "launcher/flight_recorder/document.h"

namespace oddrank::flight {
namespace {

// Protocols 2 to 5, under the names that Python's pickletools has for them.
enum class Opcode : unsigned char {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ, NEWOBJ_EX, the extensions, and persistent ids.
constexpr std::string_view kOpcodesThatRunCode = "c\x93ioRb\x81\x92\x82\x83\x84PQ";

class PickleParser {
 public:
  explicit PickleParser(std::string_view bytes) : length_(bytes.size()), rest_(bytes) {}

  Document parse() {
    std::size_t offset = 0;
    try {
      while (step()) offset = length_ - rest_.size();
    } catch (const BadDump& error) {
      document_.damage = fmt::format("{}, at byte {}", error.what(), offset);
      salvage();
    }
    if (!stack_.empty()) document_.root = stack_.front();
    return std::move(document_);
  }

 private:
  using Id = Document::Id;
  using Kind = Document::Kind;

  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) throw BadDump("it is cut short");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <class Number>
  Number read() {
    Number number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  void push(Id id) {
    if (stack_.size() >= Document::kMaxValues) throw BadDump("it holds too many loose values");
    stack_.push_back(id);
  }

  void push_integer(std::int64_t number) { push(document_.add(Kind::kInteger, number)); }

  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return push(Document::kNothing);
    std::int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
    push_integer(number);
  }

  // Where the topmost `count` values begin.
  [[nodiscard]] std::size_t start_of(std::size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back()))
      throw BadDump("it uses a value that is not there");
    return stack_.size() - count;
  }

  std::size_t pop_mark() {
    if (marks_.empty()) throw BadDump("it ends a list that has not begun");
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  void move_into(Id container, std::size_t start) {
    for (std::size_t index = start; index < stack_.size(); ++index) document_.append(container, stack_[index]);
    stack_.resize(start);
  }

  void extend(std::size_t start) {
    static_cast<void>(start_of(stack_.size() - start + 1));
    move_into(stack_[start - 1], start);
  }

  void push_tuple(std::size_t start) {
    const Id tuple = document_.add(Kind::kList);
    move_into(tuple, start);
    push(tuple);
  }

  void remember(std::size_t index) {
    // Picklers number their memos from 0, so a large jump would only waste memory.
    if (index > memo_.size() + 1 || index >= Document::kMaxValues) throw BadDump("its memos are out of order");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = stack_[start_of(1)];
  }

  void recall(std::size_t index) {
    if (index >= memo_.size()) throw BadDump("it refers to a memo that is not there");
    push(memo_[index]);
  }

  void mark() {
    constexpr std::size_t kMaxDepth = 64;
    if (marks_.size() == kMaxDepth) throw BadDump("it is nested too deeply");
    marks_.push_back(stack_.size());
  }

  bool step() {
    const auto opcode = read<Opcode>();
    switch (opcode) {
      case Opcode::kStop:
        if (stack_.size() != 1 || !marks_.empty()) throw BadDump("it stops in the middle of a value");
        return false;
      case Opcode::kProto: take(1); break;
      case Opcode::kFrame: take(sizeof(std::uint64_t)); break;
      case Opcode::kMark: mark(); break;
      case Opcode::kBinFloat: take(sizeof(double)); [[fallthrough]];
      case Opcode::kNone: push(Document::kNothing); break;
      case Opcode::kNewTrue: push_integer(1); break;
      case Opcode::kNewFalse: push_integer(0); break;
      case Opcode::kBinInt1: push_integer(read<std::uint8_t>()); break;
      case Opcode::kBinInt2: push_integer(read<std::uint16_t>()); break;
      case Opcode::kBinInt: push_integer(read<std::int32_t>()); break;
      case Opcode::kLong1: push_long(take(read<std::uint8_t>())); break;
      case Opcode::kShortBinBytes:
      case Opcode::kShortBinUnicode: push(document_.add_text(take(read<std::uint8_t>()))); break;
      case Opcode::kBinBytes:
      case Opcode::kBinUnicode: push(document_.add_text(take(read<std::uint32_t>()))); break;
      case Opcode::kEmptyTuple:
      case Opcode::kEmptyList: push(document_.add(Kind::kList)); break;
      case Opcode::kEmptyDict: push(document_.add(Kind::kMap)); break;
      case Opcode::kTuple: push_tuple(pop_mark()); break;
      case Opcode::kTuple1: push_tuple(start_of(1)); break;
      case Opcode::kTuple2: push_tuple(start_of(2)); break;
      case Opcode::kTuple3: push_tuple(start_of(3)); break;
      case Opcode::kAppend: extend(start_of(1)); break;
      case Opcode::kSetItem: extend(start_of(2)); break;
      case Opcode::kAppends:
      case Opcode::kSetItems: extend(pop_mark()); break;
      case Opcode::kBinPut: remember(read<std::uint8_t>()); break;
      case Opcode::kLongBinPut: remember(read<std::uint32_t>()); break;
      case Opcode::kMemoize: remember(memo_.size()); break;
      case Opcode::kBinGet: recall(read<std::uint8_t>()); break;
      case Opcode::kLongBinGet: recall(read<std::uint32_t>()); break;
      default:
        if (kOpcodesThatRunCode.find(static_cast<char>(opcode)) != std::string_view::npos)
          throw BadDump("it asks for code to be run, which no dump does and oddrank never will");
        throw BadDump(fmt::format("it has the unknown opcode {:#04x}", static_cast<unsigned>(opcode)));
    }
    return true;
  }

  // Closes the containers that are open, so that the entries before the damage can be read.
  void salvage() {
    while (!marks_.empty()) {
      const std::size_t start = pop_mark();
      try {
        extend(start);
      } catch (const BadDump&) {
        stack_.resize(start);
      }
    }
  }

  std::size_t length_;
  std::string_view rest_;
  Document document_;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Id> memo_;
};

}  // namespace

Document parse_pickle(std::string_view bytes) { return PickleParser(bytes).parse(); }

}  // namespace oddrank::flight
