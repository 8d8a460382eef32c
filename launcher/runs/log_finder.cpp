#include "launcher/runs/log_finder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "launcher/base/parallel.h"
#include "launcher/runs/rank_log.h"
#include "tracer/base/environment.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

std::string read_explanation(const fs::path& file) {
  constexpr std::size_t kLongest = 4096;
  std::string text(kLongest, '\0');
  std::ifstream stream(file);
  stream.read(text.data(), std::ssize(text));
  text.resize(static_cast<std::size_t>(stream.gcount()));
  return text;
}

}  // namespace

std::string defect_of(const LogReader& reader) {
  if (!reader.damage().empty()) return "is damaged: " + reader.damage();
  const auto error = static_cast<int>(reader.header().stop_errno);
  if (error == 0) return "";
  if (error == EDEADLK)
    return "ends early: a signal handler interrupted the recorder, and jumped out of it or called it again";
  return error == EOVERFLOW ? "ends early: its stacks, groups and types filled a quarter of --log-limit"
                            : fmt::format("ends early: {}", std::strerror(error));
}

std::vector<LogReader> LogFinder::find_new() {
  std::map<std::string, fs::path> fresh;
  std::error_code error;
  for (const fs::path& folder : folders_) {
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      std::string name = log_name(entry->path());
      if (seen_.contains(name)) continue;
      // The plain file may have grown since it was packed.
      fs::path& known = fresh[std::move(name)];
      if (known.empty() || known.extension() == kPackedSuffix) known = entry->path();
    }
  }

  std::vector<fs::path> paths;
  for (const auto& [name, path] : fresh) {
    if (name.ends_with(settings::kExplanationSuffix) && fs::is_regular_file(path, error)) {
      const std::string text = read_explanation(path);
      if (text.empty()) continue;  // It is still being written.
      problems_.push_back(text);
    }
    if (name.ends_with(format::kFileSuffix)) paths.push_back(path);
    seen_.insert(name);
  }

  std::vector<std::optional<LogReader>> opened(paths.size());
  std::vector<std::string> complaints(paths.size());
  in_parallel(paths.size(), [&](std::size_t index) {
    try {
      opened[index].emplace(paths[index]);
    } catch (const UnreadableLog& complaint) {
      complaints[index] =
          fmt::format("the log {} cannot be read: {}", paths[index].filename().string(), complaint.what());
    }
  });
  std::vector<LogReader> readers;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    std::optional<LogReader>& reader = opened[index];
    reader ? readers.push_back(std::move(*reader)) : problems_.push_back(complaints[index]);
  }
  std::ranges::stable_sort(readers, {}, [](const LogReader& reader) { return reader.header().created_unix; });
  return readers;
}

}  // namespace oddrank
