#include "report/source_tree.h"

#include <span>

namespace oddrank {

std::optional<std::string> SourceTree::path_of(const std::string& file) const {
  const bool is_installed =
      file.find("/site-packages/") != std::string::npos || file.find("/dist-packages/") != std::string::npos;
  if (file.empty() || file.starts_with('<') || is_installed) return std::nullopt;
  std::filesystem::path path = (job_directory_ / file).lexically_normal().lexically_relative(root_);
  if (path.empty() || *path.begin() == "..") return std::nullopt;
  return path;
}

std::vector<MarkedLine> SourceTree::lines_of(const Finding& finding) const {
  std::vector<MarkedLine> lines;
  for (const Location& location : finding.locations) {
    if (!location.focus) continue;
    const auto frames = std::span(location.stack).subspan(*location.focus);
    const auto own = std::ranges::find_if(frames, [&](const Frame& frame) { return path_of(frame.file).has_value(); });
    const Frame& frame = own != frames.end() ? *own : frames.front();
    if (frame.file.empty() || frame.file.starts_with('<') || frame.line < 1) continue;
    lines.push_back({path_of(frame.file).value_or((job_directory_ / frame.file).lexically_normal()), frame.line,
                     own != frames.end(), &location});
  }
  return lines;
}

}  // namespace oddrank
