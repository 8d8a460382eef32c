#include "launcher/analysis/excerpt_queue.h"

#include <zstd.h>

#include <memory>
#include <new>
#include <utility>

namespace oddrank {
namespace {

std::size_t unless_failed(std::size_t result) {
  if (ZSTD_isError(result) != 0) throw std::bad_alloc();
  return result;
}

void append_frame(Bytes records, std::string& frames) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  constexpr int kQuickest = -1;
  const std::size_t end = frames.size();
  frames.resize(end + ZSTD_compressBound(records.size()));
  frames.resize(end + unless_failed(ZSTD_compressCCtx(context.get(), frames.data() + end, frames.size() - end,
                                                      records.data(), records.size(), kQuickest)));
}

}  // namespace

void ExcerptQueue::add(std::string records, bool compresses) {
  if (!compresses && compressed_bytes_ == 0) {
    plain_ = plain_used_ == plain_.size() ? std::move(records) : plain_.substr(plain_used_) + records;
    plain_used_ = 0;
    return;
  }
  turns_.erase(0, std::exchange(turns_used_, 0));
  const Bytes all = bytes_in(records);
  std::size_t begin = 0;
  std::size_t calls = 0;
  for (const Record& record : Records(all)) {
    if (record.kind() != format::Kind::kCall || calls++ < kCallsInTurn) continue;
    const auto end = static_cast<std::size_t>(record.bytes.data() - all.data());
    append_frame(all.subspan(begin, end - begin), turns_);
    begin = end;
    calls = 1;
  }
  if (begin != all.size()) append_frame(all.subspan(begin), turns_);
  turns_.shrink_to_fit();
  compressed_bytes_ += all.size();
}

void ExcerptQueue::unpack_turn(std::string& to) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  const char* frame = turns_.data() + turns_used_;
  const std::size_t bytes = unless_failed(ZSTD_findFrameCompressedSize(frame, turns_.size() - turns_used_));
  to.resize(ZSTD_getFrameContentSize(frame, bytes));
  compressed_bytes_ -= unless_failed(ZSTD_decompressDCtx(context.get(), to.data(), to.size(), frame, bytes));
  turns_used_ += bytes;
}

Bytes ExcerptQueue::front() {
  if (plain_.empty() && compressed_bytes_ != 0) unpack_turn(plain_);
  return bytes_in(plain_).subspan(plain_used_);
}

void ExcerptQueue::pop(std::size_t left) {
  plain_used_ = left != 0 ? plain_.size() - left : 0;
  if (left == 0) std::string().swap(plain_);
  if (size() != 0) return;
  std::string().swap(turns_);
  turns_used_ = 0;
}

}  // namespace oddrank
