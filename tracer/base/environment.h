// Names the environment variables and files by which the launcher configures the processes that it starts.
#pragma once

#include <cstdint>
#include <string_view>

namespace oddrank::settings {

inline constexpr const char* kLogFolder = "ODDRANK_LOG_DIR";
inline constexpr const char* kLogLimitBytes = "ODDRANK_LOG_LIMIT";
inline constexpr std::uint64_t kDefaultLogLimitBytes = 128U << 20;
inline constexpr const char* kLevel = "ODDRANK_LEVEL";
// These variables restrict the recording of operators, values and kernels.
inline constexpr const char* kModules = "ODDRANK_MODULES";           // patterns, one on a line
inline constexpr const char* kRanks = "ODDRANK_RANKS";               // "0,4-7"
inline constexpr const char* kSteps = "ODDRANK_STEPS";               // likewise
inline constexpr const char* kKernelTimes = "ODDRANK_KERNEL_TIMES";  // "sample", "all" or "none"
inline constexpr const char* kGuards = "ODDRANK_GUARDS";
// In steps. It is 0 for never, and empty for ever more rarely.
inline constexpr const char* kReplicaInterval = "ODDRANK_CHECK_REPLICAS";

// For ranks on other nodes.
inline constexpr const char* kHomeNode = "ODDRANK_HOME_NODE";  // the node that `oddrank run` is on
inline constexpr const char* kHomeNetwork = "ODDRANK_HOME_NETWORK";
inline constexpr const char* kLaunchStep = "ODDRANK_LAUNCH_STEP";  // the place of `oddrank run` in an outer job
inline constexpr const char* kLocalFolder = "ODDRANK_LOCAL_DIR";   // the host's name is appended
inline constexpr const char* kRunLogs = "ODDRANK_RUN_LOGS";        // the run's own folder of logs
inline constexpr const char* kForwarded = "ODDRANK_FORWARDED";     // the variables that these ranks need, with commas
// Set if `oddrank run` is itself one of several tasks, each of which has its own.
inline constexpr const char* kIsTask = "ODDRANK_IS_TASK";
inline constexpr const char* kCommand = "ODDRANK_COMMAND";
inline constexpr const char* kInvitation = "ODDRANK_TICKET";
inline constexpr const char* kUserSecret = "ODDRANK_SECRET";
inline constexpr const char* kNodeTimeout = "ODDRANK_NODE_TIMEOUT";  // in nanoseconds
// Files in the log folder, by which a rank says that the job spans nodes, and torchrun's agent names the aggregator.
inline constexpr const char* kSpansNodesFile = "spans-nodes";
inline constexpr const char* kInvitationFile = "ticket";
// Ranks lock a byte of this file in the log folder, to learn whether another process has their place.
inline constexpr const char* kClaimsFile = "claims";
// Files in another node's folder. Its collector holds a lock on the first, and the second says that the collector is
// about to be killed.
inline constexpr const char* kCollectorFile = "collector";
inline constexpr const char* kLeavingFile = "leaving";

// The CUDA driver loads the library that this variable names, so the launcher sets it to the preloaded library.
inline constexpr const char* kCudaInjection = "CUDA_INJECTION64_PATH";
inline constexpr std::string_view kPreloadName = "liboddrank_preload.so";
// The library that LD_PRELOAD names. It brings in the one above, in the processes that can use that.
inline constexpr std::string_view kFrontName = "liboddrank_front.so";
// Files of this suffix in the log folder each hold one reason why something was not recorded.
inline constexpr std::string_view kExplanationSuffix = ".why";

}  // namespace oddrank::settings
