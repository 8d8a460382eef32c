#include "launcher/text_logs/stack_texts.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace oddrank::text {
namespace {

constexpr std::size_t kMostFrames = 2'000'000;

bool is_library_path(std::string_view file) {
  constexpr std::array<std::string_view, 4> kParts{"-packages/", "/lib/python3", "/lib64/python3", "/torch/"};
  constexpr std::array<std::string_view, 30> kShortened{"<",
                                                        "torch/",
                                                        "mpi4py/",
                                                        "transformers/",
                                                        "accelerate/",
                                                        "lightning/",
                                                        "pytorch_lightning/",
                                                        "lightning_fabric/",
                                                        "deepspeed/",
                                                        "ray/",
                                                        "tqdm/",
                                                        "datasets/",
                                                        "numpy/",
                                                        "filelock/",
                                                        "multiprocessing/",
                                                        "concurrent/",
                                                        "asyncio/",
                                                        "logging/",
                                                        "importlib/",
                                                        "http/",
                                                        "threading.py",
                                                        "queue.py",
                                                        "selectors.py",
                                                        "subprocess.py",
                                                        "runpy.py",
                                                        "contextlib.py",
                                                        "socket.py",
                                                        "ssl.py",
                                                        "wandb/",
                                                        "triton/"};
  return std::ranges::any_of(kParts,
                             [&](std::string_view part) { return file.find(part) != std::string_view::npos; }) ||
         std::ranges::any_of(kShortened, [&](std::string_view start) { return file.starts_with(start); });
}

// "    function (file.py:12)" or, with --native, "    function (library.so)".
std::optional<Frame> parse_py_spy_frame(std::string_view text) {
  const std::size_t open = text.rfind(" (");
  const std::size_t indent = text.rfind("    ", open);
  if (!text.ends_with(')') || open == std::string_view::npos || indent == std::string_view::npos || indent + 4 > open)
    return std::nullopt;
  const std::string_view function = text.substr(indent + 4, open - indent - 4);
  const std::string_view place = text.substr(open + 2, text.size() - open - 3);
  const std::size_t colon = place.rfind(':');
  const std::string_view file = place.substr(0, colon);
  if (colon == std::string_view::npos || !(file.ends_with(".py") || file.starts_with('<')))
    return Frame{.function = std::string(function), .binary = "/" + std::string(file)};
  return python_frame(file, leading_number(place.substr(colon + 1)).value_or(0), function);
}

// A short line such as "== rank 3 ==" or "RANK=3", which people put above a stack.
std::optional<Rank> rank_in_heading(std::string_view text) {
  constexpr std::size_t kLongestHeading = 80;
  if (text.size() > kLongestHeading) return std::nullopt;
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) {
    return letter == '=' || letter == ':' ? ' ' : std::tolower(letter);
  });
  return rank_after(lower, "rank");
}

}  // namespace

Frame python_frame(std::string_view file, std::int64_t line, std::string_view function) {
  return {
      std::string(file),     static_cast<int>(std::clamp<std::int64_t>(line, 0, 1 << 30)), std::string(function), "", 0,
      !is_library_path(file)};
}

void StackTexts::begin_process(Writer& writer, std::optional<Rank> rank, int process) {
  writer.process = processes_.size();
  writer.threads.clear();
  const std::optional<Rank> heading = std::exchange(writer.heading, std::nullopt);
  processes_.push_back({.rank = rank.value_or(heading.value_or(-1)), .process = process});
}

void StackTexts::begin_thread(Writer& writer, const Message& message) {
  const bool is_py_spy = message.text.find("most recent call first") == std::string_view::npos;
  const std::string thread(word_after(message.text, "hread ", " "));
  // faulthandler names no process. Its main thread comes last, so what follows that is another dump.
  const auto is_main = [](const std::vector<Frame>& stack) {
    return !stack.empty() && stack.back().function != "_bootstrap";
  };
  const bool is_over =
      !is_py_spy && writer.process && std::ranges::any_of(processes_[*writer.process].threads, is_main);
  if (!writer.process || is_over || writer.threads.contains(thread)) begin_process(writer, message.rank, 0);
  writer.threads.insert(thread);
  writer.form = is_py_spy ? Writer::Form::kPySpy : Writer::Form::kFaulthandler;
  processes_[writer.process.value_or(0)].threads.emplace_back();
}

bool StackTexts::add_frame(Writer& writer, std::string_view text) {
  std::optional<Frame> frame;
  if (writer.form == Writer::Form::kPySpy) {
    frame = parse_py_spy_frame(text);
  } else if (const std::optional<std::string_view> rest = after(text, "File \""); rest && after(*rest, "\", line ")) {
    frame = python_frame(rest->substr(0, rest->find('"')), number_after(*rest, "\", line ").value_or(0),
                         word_after(rest->substr(rest->find('"')), " in ", " "));
  }
  if (!frame || writer.form == Writer::Form::kNone) return false;
  ++frames_;
  (writer.form == Writer::Form::kTraceback ? writer.traceback : processes_[writer.process.value_or(0)].threads.back())
      .push_back(std::move(*frame));
  return true;
}

void StackTexts::end_traceback(Writer& writer, const Message& message) {
  constexpr std::size_t kLongestError = 300;
  const std::string_view text = message.text.substr(message.text.starts_with(' ') ? 1 : 0);
  const std::string_view type = text.substr(0, text.find(':'));
  if (type.empty() || type.find(' ') != std::string_view::npos ||
      std::isalpha(static_cast<unsigned char>(type.front())) == 0)
    return;
  writer.form = Writer::Form::kNone;
  std::ranges::reverse(writer.traceback);
  if (message.rank && failed_.insert(*message.rank).second)
    tracebacks_.emplace_back(*message.rank,
                             Traceback{std::move(writer.traceback), std::string(text.substr(0, kLongestError))});
}

void StackTexts::add(const Message& message) {
  const std::string_view text = message.text;
  if (frames_ > kMostFrames) return;
  Writer& writer = writers_[message.rank];
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (has("Traceback (most recent call last)")) {
    writer.form = Writer::Form::kTraceback;
    writer.traceback.clear();
  } else if (const auto process = number_after(text, "Process ");
             process && word_after(text, "Process ", " ").ends_with(':')) {
    ++frames_;
    begin_process(writer, message.rank, static_cast<int>(*process));
    writer.form = Writer::Form::kNone;
  } else if (has("(most recent call first)") || (has("Thread ") && (has(" (idle") || has(" (active")))) {
    ++frames_;
    begin_thread(writer, message);
  } else if (add_frame(writer, text)) {
    return;
  } else if (writer.form == Writer::Form::kTraceback) {
    end_traceback(writer, message);
  } else if (const std::optional<Rank> heading = rank_in_heading(text)) {
    writer.heading = heading;
  }
}

Snapshot StackTexts::snapshot() const {
  const auto has_stack = [](const RankSnapshot& one) {
    return std::ranges::any_of(one.threads, [](const auto& stack) { return !stack.empty(); });
  };
  // A launcher's own stack is often among those that people take.
  const auto is_launcher = [](const RankSnapshot& one) {
    return std::ranges::any_of(one.threads, [](const std::vector<Frame>& stack) {
      return std::ranges::count(stack, "launch_agent", &Frame::function) != 0;
    });
  };
  std::vector<RankSnapshot> found;
  std::ranges::copy_if(processes_, std::back_inserter(found),
                       [&](const RankSnapshot& one) { return has_stack(one) && !is_launcher(one); });
  Snapshot snapshot{.are_ranks_known = std::ranges::count(found, -1, &RankSnapshot::rank) == 0};
  std::map<std::int64_t, RankSnapshot> latest;
  for (std::int64_t unnamed = std::int64_t{1} << 32; RankSnapshot & one : found) {
    const std::int64_t key = snapshot.are_ranks_known ? one.rank : one.process != 0 ? one.process : ++unnamed;
    latest[key] = std::move(one);
  }
  for (auto& [key, one] : latest) {
    if (!snapshot.are_ranks_known) one.rank = snapshot.world_size;
    const auto is_main = [](const std::vector<Frame>& stack) {
      return !stack.empty() && stack.back().function != "_bootstrap";
    };
    std::stable_partition(one.threads.begin(), one.threads.end(), is_main);
    snapshot.world_size = one.rank + 1;
    snapshot.ranks.push_back(std::move(one));
  }
  if (!snapshot.are_ranks_known)
    snapshot.notes.emplace_back(
        "the text does not say which rank each stack is of, so the processes are merely numbered. Put a line such as "
        "`rank 3` above each");
  return snapshot;
}

}  // namespace oddrank::text
