// Knows which host memory a backend is still working on.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <algorithm>
#include <mutex>
#include <vector>

#include "tracer/recorder/recorder.h"
#include "tracer/torch/inputs.h"

namespace oddrank::torch_c10d {

using Bytes = std::span<const std::byte>;

inline bool overlap(Bytes one, Bytes other) {
  return one.data() < other.data() + other.size() && other.data() < one.data() + one.size();
}

class LentBuffers final : public BufferGuard {
 public:
  explicit LentBuffers(Recorder& recorder) : recorder_(recorder) {}

  // The backend has `buffers` until the work is over. Those that are also among `inputs` hold nothing new.
  void lend(const c10::intrusive_ptr<c10d::Work>& work, CallId call, const CallSpec& spec, bool is_written,
            const c10::IValue& buffers, const c10::IValue& inputs) {
    constexpr std::size_t kMostLoans = 64;
    std::vector<Bytes> own;
    for_each_tensor(inputs, [&](const at::Tensor& tensor) { own.push_back(bytes_of(tensor)); });
    const std::lock_guard guard(mutex_);
    for_each_tensor(buffers, [&](const at::Tensor& tensor) {
      const Bytes bytes = bytes_of(tensor);
      if (bytes.empty() || std::ranges::any_of(own, [&](Bytes input) { return overlap(bytes, input); })) return;
      if (loans_.size() == kMostLoans) loans_.erase(loans_.begin());
      loans_.push_back({c10::weak_intrusive_ptr<c10d::Work>(work), bytes, call, spec.site, spec.op, is_written});
    });
    if (!loans_.empty()) recorder_.buffer_guard() = this;
  }

  void end(CallId call) {
    end_if([&](const Loan& loan) { return loan.call == call; });
  }

  // Nothing tells when a message has arrived, and the program may know it from any call that it has waited for since.
  void end_messages() {
    end_if([](const Loan& loan) { return !is_collective(loan.op); });
  }

  void check(Bytes bytes, bool is_written, std::string_view user) override {
    std::vector<Loan> used;
    {
      const std::lock_guard guard(mutex_);
      std::ranges::copy_if(loans_, std::back_inserter(used), [&](const Loan& loan) {
        return overlap(loan.bytes, bytes) && (is_written || loan.is_written);
      });
    }
    // The lock is not held here: dropping a work drops its tensors, which may need the GIL.
    for (const Loan& loan : used) {
      if (is_running(loan)) {
        recorder_.hazard({.call_site = loan.site,
                          .site = recorder_.interpreter_site(),
                          .op = loan.op,
                          .kind = HazardKind::kUnwaited},
                         user);
      }
      end(loan.call);
    }
  }

 private:
  struct Loan {
    c10::weak_intrusive_ptr<c10d::Work> work;
    Bytes bytes;
    CallId call;
    SiteId site;
    Op op;
    bool is_written;
  };

  static bool is_running(const Loan& loan) {
    const c10::intrusive_ptr<c10d::Work> work = loan.work.lock();
    if (!work || work->c10d::Work::isCompleted()) return false;
    try {
      return !is_collective(loan.op) || !work->getFuture()->completed();
    } catch (const std::exception&) {
      return false;
    }
  }

  template <class Predicate>
  void end_if(Predicate is_over) {
    std::atomic<BufferGuard*>& published = recorder_.buffer_guard();
    if (published.load(std::memory_order_relaxed) == nullptr) return;
    const std::lock_guard guard(mutex_);
    std::erase_if(loans_, is_over);
    if (loans_.empty()) published = nullptr;
  }

  Recorder& recorder_;
  std::mutex mutex_;
  std::vector<Loan> loans_;
};

}  // namespace oddrank::torch_c10d
