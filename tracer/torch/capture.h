// Keeps operators in memory for oddrank.DebugMode. Text is made only when Python asks for it.
#pragma once

#include <memory>
#include <mutex>

#include "tracer/log/argument_text.h"
#include "tracer/torch/encoder.h"

namespace oddrank::ops {

class Capture {
 public:
  struct Options {
    bool numbers_tensors;
    bool keeps_results;
    bool keeps_real;
    bool keeps_fake;
  };

  struct Entry {
    ScopeKind kind;
    bool is_end;  // only ranges have an entry for their end
    NameId name;
    std::size_t arguments = 0;  // where the arguments begin in words_
    std::size_t argument_words = 0;
    std::size_t results = 0;
    std::size_t result_words = 0;
  };

  explicit Capture(Options chosen) : options(chosen) {}

  // `encode` is given an Encoder. Returns the entry's index.
  template <class Encode>
  std::size_t add(ScopeKind kind, NameId name, arguments::Writer& writer, Encode encode) {
    const std::span<const std::uint64_t> words = encoded(writer, encode);
    const std::lock_guard guard(lock_);
    entries_.push_back({kind, false, name, words_.size(), words.size()});
    words_.insert(words_.end(), words.begin(), words.end());
    return entries_.size() - 1;
  }

  template <class Encode>
  void add_results(std::size_t index, arguments::Writer& writer, Encode encode) {
    if (!options.keeps_results) return;
    const std::span<const std::uint64_t> words = encoded(writer, encode);
    const std::lock_guard guard(lock_);
    entries_[index].results = words_.size();
    entries_[index].result_words = words.size();
    words_.insert(words_.end(), words.begin(), words.end());
  }

  void add_end(ScopeKind kind) {
    const std::lock_guard guard(lock_);
    entries_.push_back({kind, true, 0});
  }

  std::size_t size() {
    const std::lock_guard guard(lock_);
    return entries_.size();
  }

  std::uint64_t number_of(const at::Tensor& tensor) {
    const std::lock_guard guard(numbering_);
    return numbers_.of(tensor);
  }

  // Describes the entries from `first` on. Each gives its kind, name, positional arguments, keyword arguments and
  // results, and a zero byte ends each of these.
  std::string describe_from(std::size_t first) {
    const auto names = [](NameId id) { return tracing.recorder->name(id); };
    const std::lock_guard guard(lock_);
    std::string text;
    for (const Entry& entry : std::span(entries_).subspan(std::min(first, entries_.size()))) {
      const auto [positional, keywords] =
          arguments::Text(std::span(words_).subspan(entry.arguments, entry.argument_words), names).as_arguments();
      for (std::string part :
           {std::string(entry.is_end ? "end" : name_in(kScopeKindNames, entry.kind)), std::string(names(entry.name)),
            positional, keywords,
            arguments::Text(std::span(words_).subspan(entry.results, entry.result_words), names).as_result()}) {
        std::ranges::replace(part, '\0', ' ');
        text += part + '\0';
      }
    }
    return text;
  }

  void stop() {
    const std::lock_guard guard(numbering_);
    numbers_.forget();
  }

  const Options options;

 private:
  // Naming a layout may need the GIL, whose holder may be waiting for the numbering lock. So a first pass looks up the
  // layouts without that lock.
  template <class Encode>
  std::span<const std::uint64_t> encoded(arguments::Writer& writer, Encode encode) {
    Encoder plain(writer);
    encode(plain);
    if (!options.numbers_tensors) return writer.words();
    const std::lock_guard guard(numbering_);
    Encoder numbered(writer);
    numbered.numbers = &numbers_;
    encode(numbered);
    return writer.words();
  }

  SpinLock lock_;
  SpinLock numbering_;
  std::vector<Entry> entries_;
  std::vector<std::uint64_t> words_;
  TensorNumbers numbers_;
};

using Captures = std::vector<std::shared_ptr<Capture>>;

// A capture hears of the thread that began it, and of autograd's threads.
class ActiveCaptures {
 public:
  void add(const std::shared_ptr<Capture>& capture, ThreadId thread) {
    const std::lock_guard guard(lock);
    entries_.emplace_back(capture, thread);
    ++version_;
  }

  void remove(const Capture* capture) {
    const std::lock_guard guard(lock);
    std::erase_if(entries_, [&](const auto& entry) { return entry.first.get() == capture; });
    ++version_;
  }

  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_acquire); }

  Captures heard_by(ThreadId thread, bool is_autograd_thread) {
    const std::lock_guard guard(lock);
    Captures captures;
    for (const auto& [capture, owner] : entries_) {
      if (owner == thread || is_autograd_thread) captures.push_back(capture);
    }
    return captures;
  }

  SpinLock lock;

 private:
  std::vector<std::pair<std::shared_ptr<Capture>, ThreadId>> entries_;
  std::atomic<std::uint64_t> version_{0};
};

inline ActiveCaptures& active_captures = *new ActiveCaptures;

}  // namespace oddrank::ops
