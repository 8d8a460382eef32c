// The words that MPI, c10d and NCCL events share. Values are stored in logs: append, never renumber.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace oddrank {

using CallId = std::uint32_t;
using GroupId = std::uint32_t;
using SiteId = std::uint32_t;
using TypeId = std::uint32_t;
using NameId = std::uint32_t;
using ThreadId = std::uint32_t;
using Nanoseconds = std::uint64_t;

inline constexpr Nanoseconds kMillisecond = 1'000'000;
inline constexpr Nanoseconds kSecond = 1000 * kMillisecond;

inline constexpr std::int32_t kNoPeer = -1;
inline constexpr std::int32_t kAnyPeer = -2;
inline constexpr std::int32_t kAnyTag = -1;

inline constexpr std::uint32_t kMaxWorldSize = 1U << 20;

enum class Api : std::uint8_t { kMpi, kC10d, kNccl };

// Who sends to whom in an operation.
enum class Flow : std::uint8_t { kAmongAll, kToRoot, kFromRoot, kSend, kReceive };

// X(enumerator, name, MPI name, flow)
#define ODDRANK_OPERATIONS(X)                                                                  \
  X(kSend, "send", "Send", kSend)                                                              \
  X(kSynchronousSend, "synchronous_send", "Ssend", kSend)                                      \
  X(kBufferedSend, "buffered_send", "Bsend", kSend)                                            \
  X(kReadySend, "ready_send", "Rsend", kSend)                                                  \
  X(kReceive, "recv", "Recv", kReceive)                                                        \
  X(kProbe, "probe", "Probe", kReceive)                                                        \
  X(kMatchedProbe, "matched_probe", "Mprobe", kReceive)                                        \
  X(kMatchedReceive, "matched_recv", "Mrecv", kReceive)                                        \
  X(kBarrier, "barrier", "Barrier", kAmongAll)                                                 \
  X(kMonitoredBarrier, "monitored_barrier", "", kAmongAll)                                     \
  X(kBroadcast, "broadcast", "Bcast", kFromRoot)                                               \
  X(kReduce, "reduce", "Reduce", kToRoot)                                                      \
  X(kAllReduce, "all_reduce", "Allreduce", kAmongAll)                                          \
  X(kScan, "scan", "Scan", kAmongAll)                                                          \
  X(kExclusiveScan, "exclusive_scan", "Exscan", kAmongAll)                                     \
  X(kGather, "gather", "Gather", kToRoot)                                                      \
  X(kGatherV, "gather_v", "Gatherv", kToRoot)                                                  \
  X(kScatter, "scatter", "Scatter", kFromRoot)                                                 \
  X(kScatterV, "scatter_v", "Scatterv", kFromRoot)                                             \
  X(kAllGather, "all_gather", "Allgather", kAmongAll)                                          \
  X(kAllGatherV, "all_gather_v", "Allgatherv", kAmongAll)                                      \
  X(kAllToAll, "all_to_all", "Alltoall", kAmongAll)                                            \
  X(kAllToAllV, "all_to_all_v", "Alltoallv", kAmongAll)                                        \
  X(kAllToAllW, "all_to_all_w", "Alltoallw", kAmongAll)                                        \
  X(kReduceScatter, "reduce_scatter", "Reduce_scatter_block", kAmongAll)                       \
  X(kReduceScatterV, "reduce_scatter_v", "Reduce_scatter", kAmongAll)                          \
  X(kNeighborAllGather, "neighbor_all_gather", "Neighbor_allgather", kAmongAll)                \
  X(kNeighborAllGatherV, "neighbor_all_gather_v", "Neighbor_allgatherv", kAmongAll)            \
  X(kNeighborAllToAll, "neighbor_all_to_all", "Neighbor_alltoall", kAmongAll)                  \
  X(kNeighborAllToAllV, "neighbor_all_to_all_v", "Neighbor_alltoallv", kAmongAll)              \
  X(kNeighborAllToAllW, "neighbor_all_to_all_w", "Neighbor_alltoallw", kAmongAll)              \
  X(kInit, "init_process_group", "Init", kAmongAll)                                            \
  X(kFinalize, "finalize", "Finalize", kAmongAll)                                              \
  X(kDeclareGroup, "new_group", "", kAmongAll)                                                 \
  X(kConnectGroup, "new_group", "Comm_create_group", kAmongAll)                                \
  X(kSplitGroup, "split_group", "Comm_split", kAmongAll)                                       \
  X(kSplitGroupByType, "split_group_by_type", "Comm_split_type", kAmongAll)                    \
  X(kDuplicateGroup, "duplicate_group", "Comm_dup", kAmongAll)                                 \
  X(kCreateGroup, "create_group", "Comm_create", kAmongAll)                                    \
  X(kCreateCartesian, "create_cartesian", "Cart_create", kAmongAll)                            \
  X(kSplitCartesian, "split_cartesian", "Cart_sub", kAmongAll)                                 \
  X(kCreateGraph, "create_graph", "Graph_create", kAmongAll)                                   \
  X(kCreateDistributedGraph, "create_distributed_graph", "Dist_graph_create", kAmongAll)       \
  X(kCreateAdjacentGraph, "create_adjacent_graph", "Dist_graph_create_adjacent", kAmongAll)    \
  X(kCreateIntercommunicator, "create_intercommunicator", "Intercomm_create", kAmongAll)       \
  X(kMergeIntercommunicator, "merge_intercommunicator", "Intercomm_merge", kAmongAll)          \
  X(kCommSpawn, "comm_spawn", "Comm_spawn", kAmongAll)                                         \
  X(kCommSpawnMultiple, "comm_spawn_multiple", "Comm_spawn_multiple", kAmongAll)               \
  X(kCommAccept, "comm_accept", "Comm_accept", kAmongAll)                                      \
  X(kCommConnect, "comm_connect", "Comm_connect", kAmongAll)                                   \
  X(kWinCreate, "win_create", "Win_create", kAmongAll)                                         \
  X(kWinAllocate, "win_allocate", "Win_allocate", kAmongAll)                                   \
  X(kWinAllocateShared, "win_allocate_shared", "Win_allocate_shared", kAmongAll)               \
  X(kWinCreateDynamic, "win_create_dynamic", "Win_create_dynamic", kAmongAll)                  \
  X(kWinFence, "win_fence", "Win_fence", kAmongAll)                                            \
  X(kWinSetInfo, "win_set_info", "Win_set_info", kAmongAll)                                    \
  X(kWinFree, "win_free", "Win_free", kAmongAll)                                               \
  X(kFileOpen, "file_open", "File_open", kAmongAll)                                            \
  X(kFileClose, "file_close", "File_close", kAmongAll)                                         \
  X(kFileSetSize, "file_set_size", "File_set_size", kAmongAll)                                 \
  X(kFilePreallocate, "file_preallocate", "File_preallocate", kAmongAll)                       \
  X(kFileSetInfo, "file_set_info", "File_set_info", kAmongAll)                                 \
  X(kFileSetView, "file_set_view", "File_set_view", kAmongAll)                                 \
  X(kFileSetAtomicity, "file_set_atomicity", "File_set_atomicity", kAmongAll)                  \
  X(kFileSync, "file_sync", "File_sync", kAmongAll)                                            \
  X(kFileSeekShared, "file_seek_shared", "File_seek_shared", kAmongAll)                        \
  X(kFileReadAll, "file_read_all", "File_read_all", kAmongAll)                                 \
  X(kFileReadAtAll, "file_read_at_all", "File_read_at_all", kAmongAll)                         \
  X(kFileReadOrdered, "file_read_ordered", "File_read_ordered", kAmongAll)                     \
  X(kFileReadAllBegin, "file_read_all_begin", "File_read_all_begin", kAmongAll)                \
  X(kFileReadAtAllBegin, "file_read_at_all_begin", "File_read_at_all_begin", kAmongAll)        \
  X(kFileReadOrderedBegin, "file_read_ordered_begin", "File_read_ordered_begin", kAmongAll)    \
  X(kFileWriteAll, "file_write_all", "File_write_all", kAmongAll)                              \
  X(kFileWriteAtAll, "file_write_at_all", "File_write_at_all", kAmongAll)                      \
  X(kFileWriteOrdered, "file_write_ordered", "File_write_ordered", kAmongAll)                  \
  X(kFileWriteAllBegin, "file_write_all_begin", "File_write_all_begin", kAmongAll)             \
  X(kFileWriteAtAllBegin, "file_write_at_all_begin", "File_write_at_all_begin", kAmongAll)     \
  X(kFileWriteOrderedBegin, "file_write_ordered_begin", "File_write_ordered_begin", kAmongAll) \
  X(kInitGroup, "init_group", "", kAmongAll)                                                   \
  X(kShrinkGroup, "shrink_group", "", kAmongAll)                                               \
  X(kGrowGroup, "grow_group", "", kAmongAll)                                                   \
  X(kCreateDeviceGroup, "create_device_group", "", kAmongAll)                                  \
  X(kSuspendGroup, "suspend_group", "", kAmongAll)                                             \
  X(kResumeGroup, "resume_group", "", kAmongAll)                                               \
  X(kFinalizeGroup, "finalize_group", "", kAmongAll)                                           \
  X(kDestroyGroup, "destroy_group", "", kAmongAll)

enum class Op : std::uint8_t {
#define ODDRANK_ENUMERATOR(enumerator, ...) enumerator,
  ODDRANK_OPERATIONS(ODDRANK_ENUMERATOR)
#undef ODDRANK_ENUMERATOR
};

struct OpTraits {
  std::string_view name;
  std::string_view mpi_name;
  Flow flow;
};

inline constexpr std::array kOpTraits{
#define ODDRANK_TRAITS(enumerator, name, mpi_name, flow) OpTraits{name, mpi_name, Flow::flow},
    ODDRANK_OPERATIONS(ODDRANK_TRAITS)
#undef ODDRANK_TRAITS
};

constexpr const OpTraits& traits(Op op) { return kOpTraits[static_cast<std::size_t>(op)]; }
constexpr bool is_send(Op op) { return traits(op).flow == Flow::kSend; }
constexpr bool is_receive(Op op) { return traits(op).flow == Flow::kReceive; }
constexpr bool is_collective(Op op) { return !is_send(op) && !is_receive(op); }
constexpr bool is_probe(Op op) { return op == Op::kProbe || op == Op::kMatchedProbe; }
constexpr bool is_among_neighbors(Op op) { return op >= Op::kNeighborAllGather && op <= Op::kNeighborAllToAllW; }
// The first call on an NCCL communicator, by which its members come together.
constexpr bool is_joining(Op op) { return op >= Op::kInitGroup && op <= Op::kGrowGroup; }
// The last calls on an NCCL communicator. They have no number, since a member may also leave by aborting or exiting.
constexpr bool is_leaving(Op op) { return op == Op::kFinalizeGroup || op == Op::kDestroyGroup; }
// Creates or ends a group, rather than using one.
constexpr bool is_housekeeping(Op op) {
  return (op >= Op::kInit && op <= Op::kCommConnect) || is_joining(op) || is_leaving(op);
}
constexpr bool is_rooted(Op op) { return traits(op).flow == Flow::kToRoot || traits(op).flow == Flow::kFromRoot; }

enum class Reduction : std::uint8_t {
  kNone,
  kSum,
  kAverage,
  kProduct,
  kMin,
  kMax,
  kBitAnd,
  kBitOr,
  kBitXor,
  kLogicalAnd,
  kLogicalOr,
  kLogicalXor,
  kMinLocation,
  kMaxLocation,
  kPremultipliedSum,
  kUserDefined,
};
inline constexpr std::array<std::string_view, 16> kReductionNames{
    "none", "sum",  "avg", "product", "min",    "max",    "band",       "bor",
    "bxor", "land", "lor", "lxor",    "minloc", "maxloc", "premul_sum", "user"};

// What an operand's count and extents stand for.
enum class Role : std::uint8_t {
  kData,          // the same on every rank, or a message; extents are the shape
  kSend,          // sent whole to each receiver
  kReceive,       // expected whole from each sender
  kSendSplit,     // split evenly among the receivers
  kReceiveSplit,  // filled evenly by the senders
  kSendEach,      // extents are the counts for successive receivers
  kReceiveEach,   // extents are the counts from successive senders
  kNewGroup,      // count is the GroupId being created
  kSendTo,        // for one neighbour; the only extent is its index among the members
  kReceiveFrom,   // likewise
  kArgument,      // must be equal on every rank; the type has its name, and the extents are its values
};
inline constexpr std::array<std::string_view, 11> kRoleNames{"data",       "send",      "recv",      "send_split",
                                                             "recv_split", "send_each", "recv_each", "new_group",
                                                             "send_to",    "recv_from", "argument"};

namespace call_flags {
// The thread stays in the call until its Done record.
inline constexpr std::uint16_t kBlocking = 1U << 0;
// MPI's I-forms, which match only each other among collectives.
inline constexpr std::uint16_t kImmediate = 1U << 1;
// The library may still refuse the call. The thread stays in it until a Done record says which.
inline constexpr std::uint16_t kProvisional = 1U << 2;
// Runs on a device stream: returning from a wait proves nothing about completion.
inline constexpr std::uint16_t kOnDevice = 1U << 3;
// Gives up by itself after a time that the user chose.
inline constexpr std::uint16_t kTimed = 1U << 4;
// The operands did not fit a record and were left out.
inline constexpr std::uint16_t kOperandsDropped = 1U << 5;
// A wildcard or a cancellation has made this receiver's message numbers unreliable.
inline constexpr std::uint16_t kUnnumbered = 1U << 6;
// Sets up a persistent request or, with kImmediate, starts one.
inline constexpr std::uint16_t kPersistent = 1U << 7;
// Went into a CUDA graph, and does not run.
inline constexpr std::uint16_t kCaptured = 1U << 8;
// Runs as part of a CUDA graph.
inline constexpr std::uint16_t kReplayed = 1U << 9;
// Comes from a dump, which has neither its root nor its reduce op. No log has this flag.
inline constexpr std::uint16_t kArgumentsUnknown = 1U << 10;
// A wildcard receive whose caller has not asked which rank the message came from.
inline constexpr std::uint16_t kIgnoresSource = 1U << 11;
// The tensor's elements lie in memory in another order than its shape has, as after a transpose.
inline constexpr std::uint16_t kPermuted = 1U << 12;
}  // namespace call_flags

enum class Outcome : std::uint8_t {
  kCompleted,
  kEnqueued,  // the thread has returned, and the call goes on: it was provisional, or a matched probe
  kRejected,  // a provisional call was refused and took no part in communication
  kFailed,
  kCancelled,
  kDetached,  // goes on, but its completion will never be seen
  kStarted,   // its kernel has begun to run
};
inline constexpr std::array<std::string_view, 7> kOutcomeNames{"completed", "enqueued", "rejected", "failed",
                                                               "cancelled", "detached", "started"};

enum class WaitMode : std::uint8_t {
  kAll,
  kAny,
  kTimed,          // may end by itself, so it proves no deadlock
  kPoll,           // an unsuccessful test; repeated while the polling lasts
  kUnspecified,    // for a future, which may stand for any of the rank's unfinished calls or for none
  kBufferedSends,  // until the messages that were sent with MPI_Bsend have left the buffer
};
inline constexpr std::array<std::string_view, 6> kWaitModeNames{"all",  "any",         "timed",
                                                                "poll", "unspecified", "buffered_sends"};
inline constexpr Nanoseconds kPollRecordInterval = 250 * kMillisecond;

// How the progress of a launch is learnt.
enum class Watch : std::uint8_t {
  kNone,
  kPlugin,    // NCCL's profiler plugin reported each call's kernel; only older logs have this
  kEvents,    // CUDA events say when the stream has reached the launch, and when it has passed it
  kCaptured,  // it went into a CUDA graph
};
inline constexpr std::array<std::string_view, 4> kWatchNames{"none", "plugin", "events", "captured"};

inline constexpr Nanoseconds kDevicePollInterval = 5 * kMillisecond;

inline constexpr std::int32_t kUnknownDevice = -1;

enum class WorkKind : std::uint8_t { kKernel, kGraph, kCopy, kFill };
inline constexpr std::array<std::string_view, 4> kWorkKindNames{"kernel", "graph", "copy", "fill"};

// Who counted the memory. PyTorch's tensors lie within what it has taken from the driver.
enum class Pool : std::uint8_t { kDriver, kTensors };
inline constexpr std::array<std::string_view, 2> kPoolNames{"driver", "tensors"};

// What a thread can be inside of.
enum class ScopeKind : std::uint8_t {
  kOperator,
  kModule,
  kBackward,  // the backward pass of a module
  kRange,     // record_function
  kOptimizer,
  kCompiledRegion,
  kRedistribution,
  kTriton,
  kAnnotation,  // has no end
  kRegion,      // from oddrank.h
  kDistributedOperator,
  kGradient,  // a parameter has got its gradient; has no end
};
inline constexpr std::array<std::string_view, 12> kScopeKindNames{"op",         "module",   "backward",     "range",
                                                                  "optimizer",  "compiled", "redistribute", "triton",
                                                                  "annotation", "region",   "dtensor_op",   "gradient"};
constexpr bool has_end(ScopeKind kind) { return kind != ScopeKind::kAnnotation && kind != ScopeKind::kGradient; }

enum class Phase : std::uint8_t { kForward, kBackward, kOptimizer };
inline constexpr std::array<std::string_view, 3> kPhaseNames{"forward", "backward", "optimizer"};

inline constexpr std::uint32_t kNoStep = ~std::uint32_t{0};

// How a collective relates to the module that its Position names.
enum class Service : std::uint8_t {
  kNone,       // the thread merely was in the module
  kModule,     // the call moves that module's parameters or gradients, as FSDP's do
  kParameter,  // the name is of a parameter, and the call is on it or on its gradient
};
inline constexpr std::array<std::string_view, 3> kServiceNames{"none", "module", "parameter"};

// Why tensors on several ranks should be equal.
enum class Bond : std::uint8_t {
  kNone,  // nothing requires it, but the tensors may have begun equal
  kDataParallel,
  kReplicate,  // a DTensor's placement
  kResult,     // the tensors are the result of the thread's latest call
  kShard,      // the tensors are parts of one, so only what is done to their gradients should be alike
  kSettings,   // there are no tensors, and the optimizers' settings should be equal
  kNames,      // the tensors have only their names, which should be in one order
  kBatch,      // the tensors are a data-parallel model's inputs, which should differ
  kAveraged,   // there are no tensors: the rank has exchanged some by hand, after a step with gradients of its own
};
inline constexpr std::array<std::string_view, 9> kBondNames{"none",     "ddp",   "replicate", "result",  "shard",
                                                            "settings", "names", "batch",     "averaged"};

enum class HazardKind : std::uint8_t {
  kUnwaited,  // an operator used the buffer while the call was still running
  kStrided,   // the backend takes the buffer for one block of memory
};
inline constexpr std::array<std::string_view, 2> kHazardNames{"unwaited", "strided"};

// These bits of a ticket say which records wait for its fingerprint, and so to which lanes the fingerprint goes.
namespace ticket_flags {
inline constexpr std::uint64_t kForOperator = 1ULL << 63;
inline constexpr std::uint64_t kForClaim = 1ULL << 62;
}  // namespace ticket_flags

namespace claim_flags {
inline constexpr std::uint8_t kOnDevice = 1U << 0;
inline constexpr std::uint8_t kAfterStep = 1U << 1;
// The step's gradients were not reduced, by the program's choice.
inline constexpr std::uint8_t kLocalStep = 1U << 2;
// The local shard is not the one that torch.chunk gives this rank.
inline constexpr std::uint8_t kOddShard = 1U << 3;
// The same bit for replicas: the parameters are in a DistributedDataParallel that does not reduce them over these
// ranks.
inline constexpr std::uint8_t kOutsideReducer = 1U << 3;
// Only some steps are checked, and only as they begin.
inline constexpr std::uint8_t kSampled = 1U << 4;
inline constexpr std::uint8_t kHasTraining = 1U << 5;
// An all-reduce came between the last backward pass and the step.
inline constexpr std::uint8_t kReducedLate = 1U << 6;
// The rank has made a collective of activations, in the midst of a forward pass.
inline constexpr std::uint8_t kSharesActivations = 1U << 7;
}  // namespace claim_flags

enum class CompilationStage : std::uint8_t { kCompile, kRecompile, kEnd, kGuard };
inline constexpr std::array<std::string_view, 4> kCompilationStageNames{"compile", "recompile", "compiled", "guard"};

namespace membership_flags {
// No launcher has numbered the processes, so each is known by its first rank in this communicator.
inline constexpr std::uint16_t kDefinesWorld = 1U << 0;
// NCCL has been told to let ranks share a device.
inline constexpr std::uint16_t kMayShareDevice = 1U << 1;
// A process group that was made by hand, whose members may be of several worlds.
inline constexpr std::uint16_t kOfFramework = 1U << 2;
}  // namespace membership_flags

enum class FrameKind : std::uint8_t {
  kPython,  // file, function, line
  kNative,  // binary, build id, address within the binary
  kRaised,  // where an exception that the thread is handling was raised: file, exception type, line
};

enum class LifeStage : std::uint8_t {
  kException,    // uncaught; text is its type and message
  kExitRequest,  // sys.exit; code is the status, text the exception being handled, if any
  kAbort,        // MPI_Abort; code is the error code
  kSignal,       // code is the signal
  kShutdown,     // the interpreter has finished running the program
  kExit,         // code is the status
  kThreadExit,
  kStack,        // where a thread is now; code numbers the sample
  kWorksFor,     // the thread runs a backward pass, for which the thread that `code` names waits
  kCaught,       // an exception has unwound a frame from which the rank had made calls; text is its type and message
  kRaisedIn,     // precedes the record of an exception; code is the step, text the module
  kBadArgument,  // the library is about to end the rank for it; text is the function, a colon and the complaint
  kAwaits,       // the thread waits for what text names, and code is an Awaited. Without text, the wait is over
  kHoldsGil,     // the thread held Python's global lock; code numbers the sample
  kLeftWorld,    // the process goes on in another world, and so in another log
};
inline constexpr std::array<std::string_view, 15> kLifeStageNames{
    "exception", "exit_request", "abort",     "signal",       "shutdown", "exit",      "thread_exit", "stack",
    "works_for", "caught",       "raised_in", "bad_argument", "awaits",   "holds_gil", "left_world"};

// What a thread waits for outside the communication libraries.
enum class Awaited : std::uint8_t {
  kStoreKey,
  kLockFile,
  kPipe,       // that no other process has open
  kDeadChild,  // not known to be awaited, but it has failed, and the rank has not noticed
};
inline constexpr std::array<std::string_view, 4> kAwaitedNames{"store_key", "lock_file", "pipe", "dead_child"};

// The function of PyTorch in which a thread waits for its backward pass.
inline constexpr std::string_view kBackwardEntry = "_engine_run_backward";

enum class SignalOrigin : std::uint8_t { kSelf, kAncestor, kOther };

enum class NoteKind : std::uint8_t {
  kRemark,       // a blind spot that hides no call
  kHiddenCalls,  // calls went unrecorded, so the run cannot be called clean
  kLibraryRoot,  // source files under this folder are not the user's code
  kSetting,      // NAME=VALUE: something about NCCL or the driver that ranks can be compared by
  kRendezvous,   // the address at which the rank looked for its peers
  kLaunchedAs,   // RANK/SIZE as the launcher gave them, if the rank joined the launcher's world with others
  kContested,    // another living process of this host had joined the same rendezvous with the same rank
};

namespace identity_flags {
// Has begun to initialise communication. Before that, only a launcher's word makes the process a rank.
inline constexpr std::uint32_t kJoined = 1U << 0;
// The launcher restarts the job if a rank fails.
inline constexpr std::uint32_t kRestartable = 1U << 1;
// Other threads may communicate while one is blocked.
inline constexpr std::uint32_t kThreaded = 1U << 2;
// Answers stack requests itself.
inline constexpr std::uint32_t kSamplesItself = 1U << 3;
// Has only imported PyTorch. It counts as a job of one rank unless the run turns out to have real ones.
inline constexpr std::uint32_t kAlone = 1U << 4;
// An MPI world of one process. It gives way if the process joins another world, as one does that only imported mpi4py.
inline constexpr std::uint32_t kSingleton = 1U << 5;
}  // namespace identity_flags

namespace type_flags {
inline constexpr std::uint32_t kPacked = 1U << 0;  // matches any signature
inline constexpr std::uint32_t kBytes = 1U << 1;   // raw bytes
inline constexpr std::uint32_t kOpaque = 1U << 2;  // too intricate to flatten; only its size is known
}  // namespace type_flags

template <class Enum, std::size_t N>
constexpr std::string_view name_in(const std::array<std::string_view, N>& names, Enum value) {
  return names[static_cast<std::size_t>(value)];
}

// Order-sensitive and stable, since keys and digests made with it are stored.
constexpr std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15ULL + 1;
  return state ^ (state >> 29);
}

constexpr std::uint64_t mix(std::uint64_t state, std::string_view text) {
  for (const char letter : text) state = mix(state, static_cast<std::uint8_t>(letter));
  return mix(state, text.size());
}

}  // namespace oddrank
