// Resolves native frames with libdw, from the binaries as they are on disk now.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "aggregator/result/finding.h"

namespace oddrank {

class DwarfSymbolizer final : public Symbolizer {
 public:
  DwarfSymbolizer();
  ~DwarfSymbolizer() override;

  std::vector<Frame> resolve(const RawFrame& native_frame) override;

  // Why a binary gave no lines: it is missing, has been rebuilt, or has no debug information.
  [[nodiscard]] std::string explain_missing_lines(const std::string& binary) const;

 private:
  class Binary;

  std::map<std::pair<std::string, std::string>, std::unique_ptr<Binary>> binaries_;  // by path and build id
  std::map<RawFrame, std::vector<Frame>> resolved_;
};

}  // namespace oddrank
