#include "aggregator/explain/evidence.h"

namespace oddrank {

SourceMap source_map_of(const JobState& job, Symbolizer& symbolizer, std::vector<std::string> roots) {
  for (const auto& [text, kind] : job.notes()) {
    if (kind == NoteKind::kLibraryRoot) roots.push_back(text);
  }
  return {symbolizer, std::move(roots)};
}

}  // namespace oddrank
