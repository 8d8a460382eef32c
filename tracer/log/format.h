// The bytes of a per-rank log. docs/internals/log-format.md explains the layout and the reasons for it.
//
//   | FileHeader, schema text | chunk 0 | chunk 1 | ...        chunk = | ChunkHeader | record | record | ...
//
// A chunk belongs to one lane. The writer fills in a record and then publishes it by advancing
// ChunkHeader::used_bytes and LaneCounts::written, so a kill at any moment leaves no torn record.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "tracer/log/vocabulary.h"

namespace oddrank::format {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::array<char, 8> kMagic{'O', 'D', 'D', 'R', 'A', 'N', 'K', '\n'};
inline constexpr std::uint32_t kVersion = 2;
inline constexpr std::string_view kFileSuffix = ".oddlog";
inline constexpr std::uint32_t kHeaderBytes = 16 * 1024;
inline constexpr std::uint32_t kChunkBytes = 64 * 1024;
inline constexpr std::size_t kWordBytes = 8;

enum class Lane : std::uint32_t {
  kDefinitions,    // never overwritten
  kCommunication,  // a ring
  kLife,           // a ring with its own lock, so that signal handlers can write to it
  kActivity,       // a ring for what is frequent, so that it never evicts communication
};
inline constexpr std::size_t kLanesInUse = 4;

struct LaneCounts {
  std::uint64_t written;
  std::uint64_t overwritten;
};

// How far a ring has turned, so that a reader knows when to hurry. Version 1 has zeros here.
struct RingUse {
  std::uint64_t serial;  // of the chunk that is being written
  std::uint64_t chunks;  // the most that the ring can hold
};

struct FileHeader {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t header_bytes;
  std::uint32_t chunk_bytes;
  std::uint32_t pid;
  std::uint64_t process_start;  // as in /proc/PID/stat, to tell a reused pid
  std::uint64_t pid_namespace;
  Nanoseconds created;       // CLOCK_MONOTONIC, like every time in the log
  Nanoseconds created_unix;  // the same moment on CLOCK_REALTIME
  std::array<char, 64> host;
  std::uint64_t check;  // of the fields above, which never change
  std::uint32_t chunk_count;
  std::uint32_t stop_errno;      // not zero once recording has had to stop
  std::uint32_t stack_requests;  // a futex that the supervisor advances to ask for stacks
  std::uint32_t stack_answers;
  std::array<LaneCounts, kLanesInUse> lanes;
  std::array<RingUse, kLanesInUse> rings;
};

struct ChunkHeader {
  std::uint64_t serial;  // counts a lane's chunks from 1; 0 while the chunk is being recycled
  std::uint64_t first_record;
  Lane lane;
  std::uint32_t used_bytes;  // this header included
  std::uint32_t next_chunk;
  std::uint32_t is_pinned;  // it holds a rank's last words, so the ring goes round it
};

enum class Kind : std::uint16_t {
  kIdentity = 1,
  kString,
  kSite,
  kType,
  kGroup,
  kNote,
  kCall,
  kDone,
  kWait,
  kResume,
  kLeaveGroup,
  kLife,
  kName,
  kMembership,
  kLaunch,
  kSynchronize,
  kAbandon,
  kOutOfMemory,
  kDeviceWork,
  kExecution,
  kAllocation,
  kMemoryUse,
  kEnter,
  kLeave,
  kFingerprint,
  kCompilation,
  kLayout,
  kReplicas,
  kLoop,
  kHazard,
};

struct RecordHeader {
  Kind kind;
  std::uint16_t words;  // the whole record's size
  std::uint32_t check;
  Nanoseconds time;
};

inline constexpr std::size_t kMaxRecordBytes = kChunkBytes - sizeof(ChunkHeader);

// Each record is a RecordHeader, one of the bodies below, and the tail that the body's comment names.
// A Text is a u32 and, unless kInternedText is set in it, that many bytes, padded to four.
inline constexpr std::uint32_t kInternedText = 1U << 31;

struct Identity {  // Text job
  static constexpr Kind kKind = Kind::kIdentity;
  std::uint32_t rank;
  std::uint32_t world_size;
  std::uint32_t flags;
  std::uint32_t reserved;
};

struct String {  // Text
  static constexpr Kind kKind = Kind::kString;
  std::uint32_t id;
  std::uint32_t reserved;
};

struct Frame {  // Text file, Text function
  std::uint64_t position;
  FrameKind kind;
  std::array<std::uint8_t, 7> reserved;
};

struct Site {  // Frame[frames], innermost first
  static constexpr Kind kKind = Kind::kSite;
  SiteId id;
  std::uint32_t frames;
};

struct TypeRun {
  std::uint64_t basic;  // a hash of the basic type's name
  std::uint64_t count;
};

struct Type {  // TypeRun[runs], Text name. The signature is the runs, `repeat` times over.
  static constexpr Kind kKind = Kind::kType;
  TypeId id;
  std::uint32_t flags;
  std::uint64_t bytes;
  std::uint64_t repeat;
  std::uint32_t runs;
  std::uint32_t reserved;
};

struct RankRun {
  std::int32_t first;
  std::int32_t stride;
  std::uint32_t count;
};

struct Group {  // RankRun[runs], Text name, Text description
  static constexpr Kind kKind = Kind::kGroup;
  std::uint64_t key;  // equal on all members
  GroupId id;
  std::uint32_t first_side;  // intercommunicators: how many members form the first side; otherwise 0
  std::uint32_t runs;
  Api api;
  std::uint8_t reserved;
  std::uint16_t timeout;  // the seconds after which this member's calls give up; 0 if unknown, or longer than that
};

struct Note {  // Text
  static constexpr Kind kKind = Kind::kNote;
  NoteKind kind;
  std::array<std::uint8_t, 7> reserved;
};

struct Operand {  // i64[extents]
  TypeId type;
  std::uint16_t extents;
  Role role;
  std::uint8_t reserved;
  std::int64_t count;
};

// Where in the model a thread is.
struct Position {
  NameId module;  // or region; 0 outside any
  std::uint32_t step;
  NameId operation;  // the innermost operator, or 0
  std::uint16_t depth;
  Phase phase;
  Service service;
};

struct Call {  // Operand...
  static constexpr Kind kKind = Kind::kCall;
  // Collectives are numbered per group, and `digest` sums up what must agree in all calls up to this one.
  // Messages are numbered per peer and direction, and `digest` sums up the tags of the earlier ones.
  std::uint64_t sequence;
  std::uint64_t digest;
  CallId id;
  ThreadId thread;
  GroupId group;
  SiteId site;
  std::int32_t peer;  // or root; an index into the group's members
  std::int32_t tag;   // for an NCCL collective, how many came before it since ncclGroupStart
  CallId parent;      // the call that this one serves or continues, or 0
  std::uint16_t flags;
  Op op;
  Reduction reduction;
  Position position;
};

struct Done {  // Text error, if the record is long enough
  static constexpr Kind kKind = Kind::kDone;
  CallId id;
  std::int32_t peer;  // what a wildcard receive matched
  std::int32_t tag;
  Outcome outcome;
  std::array<std::uint8_t, 3> reserved;
};

struct Wait {  // CallId[calls]; 0 stands for a call that was not recorded
  static constexpr Kind kKind = Kind::kWait;
  ThreadId thread;
  SiteId site;
  std::uint32_t calls;
  WaitMode mode;
  std::array<std::uint8_t, 3> reserved;
};

struct Resume {
  static constexpr Kind kKind = Kind::kResume;
  static constexpr std::uint32_t kFailed = 1;
  // The device reported an error, which says nothing about communication.
  static constexpr std::uint32_t kCutShort = 2;
  ThreadId thread;
  std::uint32_t failed;  // 0, or one of the above
};

struct LeaveGroup {
  static constexpr Kind kKind = Kind::kLeaveGroup;
  GroupId group;
  SiteId site;
};

struct Life {  // Text, Frame[frames]
  static constexpr Kind kKind = Kind::kLife;
  ThreadId thread;
  std::int32_t code;
  std::uint32_t frames;
  LifeStage stage;
  SignalOrigin origin;
  std::array<std::uint8_t, 2> reserved;
};

struct Name {  // Text
  static constexpr Kind kKind = Kind::kName;
  NameId id;
  std::uint32_t reserved;
};

// A rank's place in an NCCL communicator. No member knows the others' world ranks, so readers collect them.
struct Membership {  // Text name, Text device identity
  static constexpr Kind kKind = Kind::kMembership;
  std::uint64_t key;
  std::uint64_t alias;  // another key that some members know it by, or 0
  GroupId id;
  std::uint32_t size;
  std::uint32_t index;
  std::int16_t device;
  std::uint16_t flags;
};

// A launch of one communicator's calls, which have consecutive ids. The first call's id names the launch.
struct Launch {  // CallId[predecessors]: the launches that streams and events order before it
  static constexpr Kind kKind = Kind::kLaunch;
  CallId first;
  std::uint32_t calls;
  std::uint32_t predecessors;
  std::int16_t device;
  Watch watch;
  std::uint8_t is_joint;  // its group held other communicators too, and the events lie around all their launches
};

// The thread waits for the device, until its Resume.
struct Synchronize {  // CallId[launches]
  static constexpr Kind kKind = Kind::kSynchronize;
  ThreadId thread;
  SiteId site;
  std::uint32_t launches;
  WaitMode mode;
  std::array<std::uint8_t, 3> reserved;
};

// The group's unfinished calls are given up.
struct Abandon {
  static constexpr Kind kKind = Kind::kAbandon;
  GroupId group;
  SiteId site;
};

struct OutOfMemory {
  static constexpr Kind kKind = Kind::kOutOfMemory;
  std::uint64_t requested;  // bytes; 0 withdraws the previous OutOfMemory, since a retry has succeeded
  std::uint64_t in_use;
  SiteId site;
  std::int16_t device;
  Pool pool;
  std::uint8_t reserved;
};

// The host has asked a device for something.
struct DeviceWork {
  static constexpr Kind kKind = Kind::kDeviceWork;
  std::uint64_t stream;
  std::uint64_t bytes;
  std::array<std::uint32_t, 3> grid;
  NameId name;
  ThreadId thread;
  std::uint32_t correlation;
  CallId cause;  // the call that it was launched for, or 0
  std::array<std::uint16_t, 3> block;
  std::int16_t device;
  WorkKind kind;
  std::array<std::uint8_t, 3> reserved;
  Position position;
};

// A device has carried out a DeviceWork. These records come late and in batches, so no verdict rests on them.
struct Execution {
  static constexpr Kind kKind = Kind::kExecution;
  Nanoseconds start;
  Nanoseconds duration;
  std::uint64_t bytes;
  std::array<std::uint32_t, 3> grid;
  NameId name;
  std::uint32_t correlation;
  std::array<std::uint16_t, 3> block;
  std::int16_t device;
  WorkKind kind;
  std::uint8_t is_in_graph;
  std::array<std::uint8_t, 2> reserved;
};

struct Allocation {
  static constexpr Kind kKind = Kind::kAllocation;
  std::uint64_t address;
  std::int64_t bytes;  // negative for a release
  std::uint64_t in_use;
  ThreadId thread;
  SiteId site;
  CallId cause;
  std::int16_t device;
  Pool pool;
  std::uint8_t reserved;
  Position position;
};

struct Holder {
  std::uint64_t bytes;
  std::uint32_t blocks;
  SiteId site;
};

// A pool's peak, which outlasts the allocations' own records.
struct MemoryUse {  // Holder[holders]: the sites that held most at the peak
  static constexpr Kind kKind = Kind::kMemoryUse;
  std::uint64_t in_use;
  std::uint64_t peak;
  Nanoseconds peak_time;
  std::uint32_t holders;
  std::int16_t device;
  Pool pool;
  std::uint8_t reserved;
};

struct Enter {  // u64[]: arguments, as arguments.h lays them out
  static constexpr Kind kKind = Kind::kEnter;
  Position position;  // its `operation` names this scope
  ThreadId thread;
  SiteId site;
  ScopeKind kind;
  std::uint8_t moves_data;  // 0 for a view, or for fresh memory
  std::uint8_t has_values;  // its tensors say where they lie, and its results have fingerprints
  std::array<std::uint8_t, 5> reserved;
};

// Ends the thread's latest scope of that depth.
struct Leave {  // u64[]: results
  static constexpr Kind kKind = Kind::kLeave;
  std::int64_t allocated;  // bytes of tensors, less those freed
  std::uint64_t peak;      // the most bytes that were live during the scope
  ThreadId thread;
  std::uint16_t depth;
  std::uint8_t has_failed;
  std::uint8_t reserved;
};

// The fingerprint of a result that was not ready when its operator returned.
struct Fingerprint {
  static constexpr Kind kKind = Kind::kFingerprint;
  std::uint64_t ticket;
  std::uint64_t hash;
  double norm;
  std::uint64_t nans;  // kNotTaken if it could not be read after all
  std::uint64_t infinities;

  static constexpr std::uint64_t kNotTaken = ~std::uint64_t{0};
  [[nodiscard]] bool is_taken() const { return nans != kNotTaken; }
  [[nodiscard]] bool is_finite() const { return nans == 0 && infinities == 0; }
};

struct Compilation {  // Text function, Text detail: the guard that failed, or one of its guards
  static constexpr Kind kKind = Kind::kCompilation;
  ThreadId thread;
  SiteId site;
  std::uint32_t step;
  CompilationStage stage;
  std::array<std::uint8_t, 3> reserved;
};

// One dimension of a DTensor, and what the rank holds of it.
struct Axis {
  std::int64_t size;
  std::int64_t local_size;
  std::int64_t offset;  // negative if the shard is not one piece
};

// A DTensor is made or redistributed. All ranks of its mesh should say the same.
struct Layout {  // Axis...
  static constexpr Kind kKind = Kind::kLayout;
  std::uint64_t ranks_key;    // equal for meshes of the same ranks
  std::uint64_t moment;       // how many collectives exactly this set of ranks has made
  std::uint64_t mesh_key;     // equal for meshes whose ranks are also arranged alike
  std::uint64_t replica_key;  // equal on ranks that should hold the same values
  std::uint64_t ticket;       // the ticket for the fingerprint of the rank's values, or 0
  Position position;
  SiteId site;
  std::uint32_t members;
  std::uint32_t copies;  // how many ranks hold each element; 0 if the shards are not to be added up
  NameId name;           // the parameter's name, if the tensor is a parameter
  NameId type;
  NameId mesh;
  NameId placements;
  NameId target;  // the placements that it is redistributed to, or 0
  std::uint8_t flags;
  std::array<std::uint8_t, 7> reserved;
};

struct Replica {
  static constexpr std::uint64_t kNoGradient = 1;
  std::uint64_t ticket;
  std::uint64_t gradient_ticket;  // 0 if it was not looked at
  NameId name;
  std::uint32_t reserved;
};

// What --level values knows of a parameter besides.
struct Training {
  static constexpr std::uint32_t kIsLookedUp = 1;     // it is the table of an embedding that has run
  static constexpr std::uint32_t kIsSummedTwice = 2;  // two all-reduces on one group have summed its gradient
  std::uint64_t raw_gradient_ticket;                  // as the last backward pass left it, or 0
  std::uint64_t elements;
  std::uint32_t shape;  // a hash
  std::uint32_t flags;
};

// Tensors that should equal those of the peers' records with the same key and moment.
struct Replicas {  // Replica[count], Text: the optimizer's settings, and Training[count] with claim_flags::kHasTraining
  static constexpr Kind kKind = Kind::kReplicas;
  std::uint64_t key;
  std::uint64_t moment;
  Position position;
  SiteId site;
  ThreadId thread;
  std::uint32_t members;
  std::uint16_t count;
  Bond bond;
  std::uint8_t flags;
};

// The buffer of a c10d call has been used in a way that gives wrong numbers. Each pair of lines is recorded once.
struct Hazard {  // Text: the operator that used the buffer, or the buffer's strides
  static constexpr Kind kKind = Kind::kHazard;
  Position position;
  SiteId call_site;
  SiteId site;  // of the operator, or 0
  Op op;
  HazardKind kind;
  std::array<std::uint8_t, 6> reserved;
};

// Stands for records that repeat, turn after turn, with each word growing by the same step. It is not itself counted as
// a record. Paces follow it, as pace.h lays them out, and say how many records there were, and when.
struct Loop {  // u64[words]: the first turn's records, each with one word for its header; u64[words]: the steps
  static constexpr Kind kKind = Kind::kLoop;
  static constexpr std::size_t kMaxWords = 2048;
  std::uint64_t first_record;
  std::uint32_t words;
  std::uint32_t reserved;
};

// A Fletcher-style sum: cheap enough for every record, and it keeps damage from turning into findings.
class Checksum {
 public:
  void add(const void* data, std::size_t bytes) {
    for (std::size_t offset = 0; offset < bytes; offset += kWordBytes) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(data) + offset, kWordBytes);
      add(word);
    }
  }

  void add(std::uint64_t word) {
    sum_ += word;
    weighted_ += sum_;
  }

  [[nodiscard]] std::uint32_t value() const { return static_cast<std::uint32_t>(mix(mix(0, sum_), weighted_)); }

 private:
  std::uint64_t sum_ = 0;
  std::uint64_t weighted_ = 0;
};

// Starts a record's checksum with its header. The caller adds the body and the tail.
inline Checksum begin_checksum(const RecordHeader& header) {
  Checksum checksum;
  checksum.add(static_cast<std::uint64_t>(header.kind) << 16 | header.words);
  checksum.add(header.time);
  return checksum;
}

inline std::uint64_t header_check(const FileHeader& header) {
  Checksum checksum;
  checksum.add(&header, offsetof(FileHeader, check));
  return checksum.value();
}

}  // namespace oddrank::format
