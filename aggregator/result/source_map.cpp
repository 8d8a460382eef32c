#include "aggregator/result/source_map.h"

#include <fmt/format.h>
#include <algorithm>
#include <filesystem>

namespace oddrank {
namespace {

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool is_installed_package(const Frame& frame) {
  if (frame.binary.empty()) return contains_any(frame.file, {"/site-packages/", "/dist-packages/"});
  // A header's inline functions are compiled into the user's binary.
  return frame.binary.starts_with("/usr/lib") || frame.binary.starts_with("/lib") ||
         frame.file.starts_with("/usr/include/") || frame.file.starts_with("/usr/lib") ||
         contains_any(frame.file,
                      {"/include/c++/", "/include/boost/", "/ompi/mpi/cxx/", "/include/cuda_runtime", "/include/crt/"});
}

bool is_interpreter(const Frame& frame) {
  const std::string_view name = std::string_view(frame.binary).substr(frame.binary.rfind('/') + 1);
  return name.starts_with("python") || name.starts_with("libpython");
}

bool is_own(const Frame& frame) {
  return frame.binary.ends_with("/liboddrank_preload.so") ||
         (frame.binary.empty() && frame.file.find("/oddrank/_") != std::string::npos && frame.file.ends_with(".py"));
}

}  // namespace

bool SourceMap::is_runtime(const Frame& frame) const {
  if (!frame.binary.empty()) {
    return frame.function == "_start" ||
           contains_any(
               frame.binary,
               {"/libmpi",     "/libopen-pal", "/libopen-rte", "/libpmix",    "/mca_",        "/libc.so", "/libuc",
                "/libfabric",  "/libevent",    "/libstdc++",   "/libgcc_s",   "/libgfortran", "/libgomp", "/libpthread",
                "/ld-linux",   "/libpython",   "/libtorch",    "/libc10",     "/libnccl",     "/libcuda", "/libcupti",
                "/libibverbs", "/libmlx",      "/librdmacm",   "/libnvidia-", "[vdso"}) ||
           !frame.binary.starts_with('/');
  }
  const auto holds_file = [&](const std::string& root) { return frame.file.starts_with(root); };
  const bool is_generated = frame.file.starts_with('<') && frame.file != "<string>" && frame.file != "<stdin>";
  const bool is_standard =
      contains_any(frame.file, {"/lib/python3.", "/lib64/python3."}) && !is_installed_package(frame);
  return is_generated || is_standard || std::ranges::any_of(library_roots_, holds_file) ||
         contains_any(frame.file,
                      {"-packages/torch/", "-packages/mpi4py/", "src/mpi4py/", "mpi4py/MPI/", "/torchinductor_"});
}

void SourceMap::append(const RawFrame& raw, std::vector<Frame>& frames) {
  const std::vector<Frame> resolved =
      raw.kind == FrameKind::kNative ? symbolizer_.resolve(raw)
                                     : std::vector<Frame>{{raw.file, static_cast<int>(raw.position), raw.function}};
  for (Frame frame : resolved) {
    frame.is_user_code = !is_runtime(frame) && !is_installed_package(frame);
    if (!is_own(frame)) frames.push_back(std::move(frame));
  }
}

const std::vector<Frame>& SourceMap::frames(const RawStack& stack) {
  const auto [entry, is_new] = resolved_.try_emplace(&stack);
  for (const RawFrame& raw : stack) {
    if (is_new && raw.kind != FrameKind::kRaised) append(raw, entry->second);
  }
  return entry->second;
}

std::vector<Frame> SourceMap::raised_frames(const RawStack& stack) {
  std::vector<Frame> frames;
  for (const RawFrame& raw : stack) {
    if (raw.kind == FrameKind::kRaised) append(raw, frames);
  }
  return frames;
}

std::optional<std::size_t> SourceMap::focus_of(const std::vector<Frame>& frames) const {
  // multiprocessing starts its children from a string, which lies beneath the user's files.
  auto found = std::ranges::find_if(frames, [](const Frame& frame) {
    return frame.is_user_code && !frame.file.empty() && !frame.file.starts_with('<');
  });
  if (found == frames.end())
    found =
        std::ranges::find_if(frames, [](const Frame& frame) { return frame.is_user_code && !frame.binary.empty(); });
  const bool is_spawned = std::ranges::count(frames, "spawn_main", &Frame::function) != 0;
  const auto is_package = [&](const Frame& frame) {
    return !is_runtime(frame) && !(is_spawned && frame.file == "<string>");
  };
  if (found == frames.end()) found = std::ranges::find_if(frames, is_package);
  if (found == frames.end()) return std::nullopt;
  return static_cast<std::size_t>(found - frames.begin());
}

std::vector<Frame> SourceMap::frames_beneath_python(const RawStack& native) {
  constexpr std::size_t kMostFrames = 16;
  std::vector<Frame> beneath;
  for (const RawFrame& raw : native) {
    append(raw, beneath);
    if (beneath.size() >= kMostFrames || (!beneath.empty() && is_interpreter(beneath.back()))) break;
  }
  // Of the C library, only the function that was called says anything.
  const auto is_in_libc = [](const Frame& frame) {
    return contains_any(frame.binary, {"/libc.so", "/libc-", "/libpthread"});
  };
  while (beneath.size() > 1 && is_in_libc(beneath[0]) && is_in_libc(beneath[1])) beneath.erase(beneath.begin());
  for (Frame& frame : beneath) {
    if (is_in_libc(frame) || is_interpreter(frame)) frame = {"", 0, frame.function, frame.binary, frame.offset};
    frame.is_user_code = false;
  }
  return beneath;
}

std::string short_place(const Frame& frame) {
  const std::string name = std::filesystem::path(frame.file.empty() ? frame.binary : frame.file).filename().string();
  return frame.file.empty() ? fmt::format("{}+{:#x}", name, frame.offset) : fmt::format("{}:{}", name, frame.line);
}

std::vector<const Frame*> user_frames(const std::vector<Frame>& stack) {
  std::vector<const Frame*> own;
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    if (frame->is_user_code && !frame->file.starts_with('<')) own.push_back(&*frame);
  }
  return own;
}

bool is_same_place(const Frame& one, const Frame& other) {
  return one.file == other.file && one.line == other.line &&
         (!one.file.empty() || (one.binary == other.binary && one.offset == other.offset));
}

std::string user_path_of(const std::vector<Frame>& stack) {
  std::string path;
  for (const Frame& frame : stack) {
    if (frame.is_user_code)
      path += fmt::format("{}:{}:{}\n", frame.file, frame.line, frame.file.empty() ? frame.offset : 0);
  }
  return path;
}

// The interpreter uses a condition variable for nothing else.
bool waits_for_gil(const std::vector<Frame>& native) {
  const auto caller = std::ranges::find_if(native, is_interpreter);
  return caller != native.begin() && caller != native.end() &&
         std::prev(caller)->function.find("pthread_cond_timedwait") != std::string::npos;
}

}  // namespace oddrank
