#include "aggregator/explain/evidence.h"

namespace oddrank {

SourceMap source_map_of(const World& world, Symbolizer& symbolizer) {
  std::vector<std::string> roots;
  for (const auto& [text, kind] : world.notes()) {
    if (kind == NoteKind::kLibraryRoot) roots.push_back(text);
  }
  return {symbolizer, std::move(roots)};
}

}  // namespace oddrank
