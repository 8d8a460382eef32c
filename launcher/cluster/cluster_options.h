// The options of `oddrank run` that concern jobs on several nodes.
#pragma once

#include <optional>
#include <string>

namespace oddrank {

struct ClusterOptions {
  std::optional<std::string> local_folder;
  std::optional<int> port;
  double node_timeout = 30;
};

}  // namespace oddrank
