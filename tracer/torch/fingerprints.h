// Decides when a result's values can be read, and reads them.
#pragma once

#include <dlfcn.h>

#include <deque>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "tracer/torch/tensor_facts.h"

namespace oddrank::ops {

class Fingerprints {
 public:
  std::uint64_t new_ticket(std::uint64_t flags) { return ++last_ticket_ | flags; }

  // Takes a fingerprint for the ticket. A record with the ticket follows, if only to say that nothing could be read.
  static void take_later(const at::Tensor& tensor, const values::TensorView& view, std::uint64_t ticket) {
    if (tensor.is_cpu()) {
      values::Sums sums{};
      tracing.fingerprint(&view, &sums);
      return tracing.recorder->fingerprint({ticket, sums.hash, sums.norm, sums.nans, sums.infinities});
    }
    static const auto get_stream = find_stream_getter();
    void* stream = nullptr;
    if (tracing.fingerprint_on_device == nullptr) {
      tracing.recorder->note(NoteKind::kRemark,
                             "the values of tensors on devices were not recorded: oddrank was built without CUDA");
    }
    const bool is_launched = tracing.fingerprint_on_device != nullptr && get_stream != nullptr &&
                             get_stream(tensor.get_device(), &stream) == 0 &&
                             tracing.fingerprint_on_device(&view, tensor.get_device(), stream, ticket);
    if (!is_launched) give_up(ticket);
  }

  // Puts off the fingerprint of a tensor that a collective is still writing.
  void await(const at::Tensor& tensor, c10::intrusive_ptr<c10d::Work> work, std::uint64_t ticket) {
    constexpr std::size_t kMaxAwaited = 256;
    std::deque<Awaited> dropped;
    const std::lock_guard guard(lock);
    // A device's tensors are not kept alive, since that would change how much memory the job needs.
    awaited_.push_back({WeakTensor(tensor.getIntrusivePtr()), tensor.is_cpu() ? std::move(work) : nullptr, ticket});
    if (awaited_.size() > kMaxAwaited) {
      give_up(awaited_.front().ticket);
      dropped.push_back(std::move(awaited_.front()));
      awaited_.pop_front();
    }
    count_ = awaited_.size();
  }

  [[nodiscard]] bool is_any_awaited() const { return count_.load(std::memory_order_relaxed) != 0; }

  // What the coming work does with an output.
  enum class Use : std::uint8_t { kNone, kComputes, kMayOverwrite };

  // Fingerprints the outputs of completed collectives. It runs before each operator, the last moment at which an output
  // is as the collective left it. On the CPU the work says whether it is complete. Otherwise the program must have
  // waited if it computes with the output. The lock keeps another thread's operator from changing an output while it is
  // read.
  template <class UseOf>
  void take_completed(UseOf use_of) {
    // Taking or dropping a reference to a tensor may need the GIL, whose holder may be waiting for the lock.
    std::vector<std::pair<Awaited, at::Tensor>> held;
    {
      const std::lock_guard guard(lock);
      for (const Awaited& awaited : awaited_) held.emplace_back(awaited, at::Tensor());
    }
    for (auto& [awaited, tensor] : held) {
      if (auto impl = awaited.tensor.lock()) tensor = at::Tensor(std::move(impl));
    }
    const std::lock_guard guard(lock);
    for (const auto& [awaited, tensor] : held) {
      const auto entry = std::ranges::find(awaited_, awaited.ticket, &Awaited::ticket);
      if (entry == awaited_.end()) continue;
      const auto view = tensor.defined() ? view_of(tensor) : std::nullopt;
      const Use use = view ? use_of(tensor) : Use::kMayOverwrite;
      // The base class's isCompleted is called, because a backend's own would be recorded as the program polling.
      const bool is_complete =
          view &&
          (use == Use::kComputes || (tensor.is_cpu() && (!awaited.work || awaited.work->c10d::Work::isCompleted())));
      if (!is_complete && use == Use::kNone) continue;
      is_complete ? take_later(tensor, *view, awaited.ticket) : give_up(awaited.ticket);
      awaited_.erase(entry);
    }
    count_ = awaited_.size();
  }

  SpinLock lock;

 private:
  using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  using GetStream = int (*)(std::int32_t device, void** stream);

  struct Awaited {
    WeakTensor tensor;
    c10::intrusive_ptr<c10d::Work> work;
    std::uint64_t ticket;
  };

  static void give_up(std::uint64_t ticket) {
    tracing.recorder->fingerprint({.ticket = ticket, .nans = format::Fingerprint::kNotTaken});
  }

  static GetStream find_stream_getter() {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return library != nullptr ? reinterpret_cast<GetStream>(dlsym(library, "aoti_torch_get_current_cuda_stream"))
                              : nullptr;
  }

  std::atomic<std::uint64_t> last_ticket_{0};
  std::deque<Awaited> awaited_;
  std::atomic<std::size_t> count_{0};
};

inline Fingerprints& fingerprints = *new Fingerprints;

}  // namespace oddrank::ops
