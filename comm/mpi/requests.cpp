#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

// Avoids the heap for the usual handful of requests.
template <class T>
class SmallArray {
 public:
  explicit SmallArray(std::size_t size) : spilled_(size > kInline ? size : 0) {}
  T* data() { return spilled_.empty() ? reinterpret_cast<T*>(inline_.data()) : spilled_.data(); }

 private:
  static constexpr std::size_t kInline = 16;
  alignas(T) std::array<std::byte, kInline * sizeof(T)> inline_;
  std::vector<T> spilled_;
};

// Follows the requests of one wait or test, whose last argument is the status or statuses.
// They are looked up beforehand, because completion clears their handles.
class Completion {
 public:
  Completion(const Invocation& call, int count, Word handles)
      : call_(call),
        session_(*call.session),
        handles_(handles),
        count_(handles != 0 ? static_cast<std::size_t>(std::max(count, 0)) : 0),
        entries_(count_) {
    bool needs_status = false;
    for (std::size_t index = 0; index < count_; ++index) {
      const Word handle = session_.abi.handle_at(handles, index);
      const Request request = session_.requests.find(handle);
      entries_.data()[index] = {handle, request};
      needs_status |= request.is_wildcard || request.is_cancelled;
      shared_ += session_.abi.is_shared(handle) ? 1 : 0;
      has_known_ |= request.call != 0 || shared_ != 0;
    }
    if (needs_status && call.last() == session_.abi.status_ignore) {
      statuses_.resize(count_ * session_.abi.status_bytes / sizeof(Word) + 1);
      call.last() = word_of(statuses_.data());
    }
  }

  // `finish` marks what the library has completed.
  template <class Finish>
  int wait(WaitMode mode, Finish finish) {
    if (!has_known_) return call_.forward();
    record_wait(mode);
    const int result = call_.forward();
    result == kSuccess ? finish() : abandon_all();
    release_shared();
    the_recorder.resume(result != kSuccess);
    return result;
  }

  // `finish` marks what the library has completed, and returns whether the test succeeded.
  template <class Finish>
  int test(Finish finish) {
    const int result = call_.forward();
    if (!has_known_) return result;
    if (result != kSuccess) {
      abandon_all();
    } else if (!finish() && the_recorder.is_poll_record_due()) {
      record_wait(WaitMode::kPoll);
    }
    release_shared();
    return result;
  }

  void complete_all() {
    for (std::size_t index = 0; index < count_; ++index) complete(index, index);
  }

  void complete_listed(int listed, Word indices) {
    for (int position = 0; position < listed; ++position) {
      complete(static_cast<std::size_t>(reinterpret_cast<const int*>(indices)[position]),
               static_cast<std::size_t>(position));
    }
  }

 private:
  struct Entry {
    Word handle;
    Request request;
  };

  void record_wait(WaitMode mode) {
    SmallArray<CallId> ids(2 * count_);
    std::size_t length = 0;
    for (const Entry& entry : std::span(entries_.data(), count_)) {
      const bool is_idle =
          entry.handle == session_.abi.null_request || (entry.request.call == 0 && entry.request.persistent != nullptr);
      if (!is_idle) ids.data()[length++] = entry.request.call;
      if (entry.request.companion != 0) ids.data()[length++] = entry.request.companion;
    }
    if (shared_ == 0 || mode != WaitMode::kAll) return the_recorder.wait({ids.data(), length}, mode, call_.site());
    std::vector<CallId> all(ids.data(), std::remove(ids.data(), ids.data() + length, CallId{0}));
    session_.shared_requests.list_awaited(shared_, all);
    the_recorder.wait(all, mode, call_.site());
  }

  void release_shared() {
    if (shared_ == 0) return;
    std::size_t left = 0;
    for (std::size_t index = 0; index < count_; ++index)
      left += session_.abi.is_shared(session_.abi.handle_at(handles_, index)) ? 1 : 0;
    session_.shared_requests.release(shared_ - left);
  }

  // False if another thread, which has been given the handle anew, has already finished the call.
  bool retire(const Entry& entry) {
    if (entry.request.persistent != nullptr) {
      Request idle = entry.request;
      idle.call = 0;
      idle.is_cancelled = false;
      session_.requests.exchange(entry.handle, idle);
      return true;
    }
    const auto is_same = [&](const Request& current) { return current.call == entry.request.call; };
    return session_.requests.take_if(entry.handle, is_same).call != 0 || entry.request.is_receive;
  }

  void complete(std::size_t index, std::size_t status_index) {
    if (index >= count_) return;  // MPI_UNDEFINED
    const Request& request = entries_.data()[index].request;
    if (request.call == 0 || !retire(entries_.data()[index])) return;
    the_recorder.done(request.companion, Outcome::kCompleted);
    const Word status = session_.abi.status_at(call_.last(), status_index);
    int was_cancelled = 0;
    if (request.is_cancelled) library<"PMPI_Test_cancelled">(status, &was_cancelled);
    if (was_cancelled != 0) {
      the_recorder.done(request.call, Outcome::kCancelled);
    } else if (request.is_wildcard) {
      the_recorder.received(request.call, Outcome::kCompleted, request.first_peer + session_.abi.source_in(status),
                            session_.abi.tag_in(status));
    } else {
      the_recorder.done(request.call, Outcome::kCompleted);
    }
  }

  // After an error some requests may have completed and others not, so none is followed any further.
  void abandon_all() {
    for (const Entry& entry : std::span(entries_.data(), count_)) {
      if (entry.request.call != 0 && retire(entry)) the_recorder.done(entry.request.call, Outcome::kDetached);
    }
  }

  const Invocation& call_;
  Session& session_;
  Word handles_;
  std::size_t count_;
  SmallArray<Entry> entries_;
  std::vector<Word> statuses_;
  std::size_t shared_ = 0;  // how many of the handles are the shared one
  bool has_known_ = false;
};

int output(const Invocation& call, std::size_t index) { return *reinterpret_cast<const int*>(call.arguments[index]); }

int start(const Invocation& call, int count, Word handles) {
  Session& session = *call.session;
  const auto size = static_cast<std::size_t>(handles != 0 ? std::max(count, 0) : 0);
  SmallArray<Request> started(size);
  for (std::size_t index = 0; index < size; ++index) {
    Request& request = started.data()[index] = session.requests.take(session.abi.handle_at(handles, index));
    if (request.persistent == nullptr) continue;
    request.persistent->spec.site = call.site();
    request.call = the_recorder.call(request.persistent->spec);
  }
  const int result = call.forward();
  // Open MPI may replace the handle of a request that it starts.
  for (std::size_t index = 0; index < size; ++index) {
    const Request& request = started.data()[index];
    if (request.persistent != nullptr) session.requests.exchange(session.abi.handle_at(handles, index), request);
  }
  return result;
}

}  // namespace

// (request, status)
int wait_one(const Invocation& call) {
  Completion completion(call, 1, call.arguments[0]);
  return completion.wait(WaitMode::kAll, [&] { completion.complete_all(); });
}

// (count, requests, statuses)
int wait_all(const Invocation& call) {
  Completion completion(call, call.integer(0), call.arguments[1]);
  return completion.wait(WaitMode::kAll, [&] { completion.complete_all(); });
}

// (count, requests, index, status)
int wait_any(const Invocation& call) {
  Completion completion(call, call.integer(0), call.arguments[1]);
  return completion.wait(WaitMode::kAny, [&] { completion.complete_listed(1, call.arguments[2]); });
}

// (count, requests, completed, indices, statuses)
int wait_some(const Invocation& call) {
  Completion completion(call, call.integer(0), call.arguments[1]);
  return completion.wait(WaitMode::kAny, [&] { completion.complete_listed(output(call, 2), call.arguments[3]); });
}

// (request, flag, status)
int test_one(const Invocation& call) {
  Completion completion(call, 1, call.arguments[0]);
  return completion.test([&] {
    if (output(call, 1) != 0) completion.complete_all();
    return output(call, 1) != 0;
  });
}

// (count, requests, flag, statuses)
int test_all(const Invocation& call) {
  Completion completion(call, call.integer(0), call.arguments[1]);
  return completion.test([&] {
    if (output(call, 2) != 0) completion.complete_all();
    return output(call, 2) != 0;
  });
}

// (count, requests, index, flag, status)
int test_any(const Invocation& call) {
  Completion completion(call, call.integer(0), call.arguments[1]);
  return completion.test([&] {
    if (output(call, 3) != 0) completion.complete_listed(1, call.arguments[2]);
    return output(call, 3) != 0;
  });
}

// (count, requests, completed, indices, statuses)
int test_some(const Invocation& call) {
  Completion completion(call, call.integer(0), call.arguments[1]);
  return completion.test([&] {
    completion.complete_listed(output(call, 2), call.arguments[3]);
    return output(call, 2) != 0;
  });
}

int start_one(const Invocation& call) { return start(call, 1, call.arguments[0]); }

int start_all(const Invocation& call) { return start(call, call.integer(0), call.arguments[1]); }

int cancel(const Invocation& call) {
  if (call.arguments[0] == 0) return call.forward();
  const Word handle = call.session->abi.handle_at(call.arguments[0]);
  if (Request request = call.session->requests.find(handle); request.call != 0) {
    request.is_cancelled = true;
    call.session->requests.exchange(handle, request);
    if (request.is_receive) the_recorder.stop_numbering_receives(request.group);
  }
  return call.forward();
}

int free_request(const Invocation& call) {
  if (call.arguments[0] == 0) return call.forward();
  Session& session = *call.session;
  const Word handle = session.abi.handle_at(call.arguments[0]);
  if (session.abi.is_shared(handle)) session.shared_requests.release(1);
  const Request request = session.requests.take(handle);
  const std::unique_ptr<PersistentCall> owned(request.persistent);
  // A cancel may have come too late, and only the status tells.
  std::array<Word, 4> status{};
  int is_complete = 0;
  int was_cancelled = 0;
  if (request.call != 0 && request.is_cancelled) library<"PMPI_Request_get_status">(handle, &is_complete, &status);
  if (is_complete != 0) library<"PMPI_Test_cancelled">(&status, &was_cancelled);
  the_recorder.done(request.call, was_cancelled != 0 ? Outcome::kCancelled : Outcome::kDetached);
  the_recorder.done(request.companion, Outcome::kDetached);
  return call.forward();
}

}  // namespace oddrank::mpi
