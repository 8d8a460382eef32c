// NCCL's kernel, simulated. It takes the batches of work that the host has planned, and steps through NCCL's own
// connections as the ring algorithm does. So it blocks, and buffers, where the real one would. No data moves.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>
#include <vector>

#include "tests/standins/nccl/library.h"

namespace standin::nccl {
namespace {

constexpr std::uint64_t kSlots = 8;               // of a connection
constexpr std::uint64_t kUnitsPerStep = 1 << 19;  // bytes of a message, or elements of a collective
constexpr int kSimpleProtocol = 2;
constexpr int kMaxChannels = 64;

enum WorkType : int { kMessages, kCollective, kRegisteredCollective, kSeveralBroadcasts };
constexpr std::array kWorkTypes{"ncclDevWorkP2p", "ncclDevWorkColl", "ncclDevWorkCollReg", "ncclDevWorkBcast"};

// One slot of data, in one direction. Only a label travels, and a step that finds another label never ends.
struct Step {
  volatile std::uint64_t* head;
  volatile std::uint64_t* tail;
  volatile std::uint64_t* labels;
  std::uint64_t* taken;
  bool sends;
  std::uint64_t label;

  [[nodiscard]] bool try_to_take() const {
    if (sends ? *head + kSlots <= *taken : *tail <= *taken || labels[*taken % kSlots] != label) return false;
    if (sends) labels[*taken % kSlots] = label;
    *(sends ? tail : head) = ++*taken;
    return true;
  }
};

// Steps that follow each other. Messages have one for each peer and direction, and collectives share one.
using Lane = std::deque<Step>;

// One block of the kernel's grid.
class Channel {
 public:
  Channel(const Library& library, const Structure& arguments, int id, int first_batch)
      : library_(&library),
        arguments_(arguments),
        communicator_(arguments.at("ncclKernelComm", arguments.pointer<void>("comm"))),
        channel_(arguments.at("ncclDevChannel", communicator_.pointer<void>("channels"), static_cast<std::size_t>(id))),
        id_(id),
        next_batch_(first_batch) {}

  [[nodiscard]] bool is_over() const { return lanes_.empty() && next_batch_ < 0; }

  // Returns whether it got any further.
  bool advance() {
    bool has_moved = lanes_.empty();
    if (lanes_.empty()) load_batches();
    for (Lane& lane : lanes_) {
      for (; !lane.empty() && lane.front().try_to_take(); lane.pop_front()) has_moved = true;
    }
    std::erase_if(lanes_, [](const Lane& lane) { return lane.empty(); });
    return has_moved;
  }

 private:
  [[nodiscard]] Step step(int peer, bool sends, int connection, std::uint64_t label) const {
    const Structure ends = channel_.at("ncclDevChannelPeer", channel_.pointer<void*>("peers")[peer]);
    const Structure end =
        ends.at("ncclConnInfo", ends.address_of<void>(sends ? "send" : "recv"), static_cast<std::size_t>(connection));
    return {end.pointer<std::uint64_t>("head"),
            end.pointer<std::uint64_t>("tail"),
            end.address_of<std::uint64_t*>("buffs")[kSimpleProtocol],
            end.address_of<std::uint64_t>("step"),
            sends,
            label};
  }

  // A batch may be extended by those after it, and they run together.
  void load_batches() {
    for (bool is_extended = true; is_extended;) {
      const Structure batch = arguments_.at("ncclDevWorkBatch", arguments_.address() + arguments_.bytes(),
                                            static_cast<std::size_t>(next_batch_));
      for (std::uint64_t left = batch["offsetBitset"]; left != 0; left &= left - 1)
        load_work(batch, __builtin_ctzll(left));
      is_extended = batch["nextExtends"] != 0;
      next_batch_ = batch["nextJump"] != 0 ? next_batch_ + batch.integer("nextJump") : -1;
    }
  }

  void load_work(const Structure& batch, int position) {
    const auto type = static_cast<std::size_t>(batch["workType"]);
    const std::size_t bytes = batch.at(kWorkTypes.at(type), nullptr).bytes();
    const auto offset = static_cast<std::uint32_t>(batch["offsetBase"] + static_cast<std::size_t>(position) * bytes);
    const char* address = arguments_["workStorageType"] == 0
                              ? arguments_.address() + offset
                              : arguments_.pointer<char>("workBuf") + (offset & arguments_["workMask"]);
    const Structure work =
        batch.at(kWorkTypes.at(type == kRegisteredCollective ? std::size_t{kCollective} : type), address);
    if (type == kMessages) {
      load_message(work, "send", "nSendChannels");
      return load_message(work, "recv", "nRecvChannels");
    }
    if (lanes_.empty()) lanes_.emplace_back();
    if (type != kSeveralBroadcasts)
      return load_collective(work, kernel_at(library_->kernel_of_function[batch["funcId"]]).name);
    const int depth = work.integer("ringDepth");
    pass_on(depth != 0, depth != communicator_.integer("nRanks") - 1, 'B');
  }

  void load_message(const Structure& work, const std::string& direction, const char* channels) {
    const std::uint64_t part = (static_cast<std::uint64_t>(id_) - work["channelBase"]) & (work["nP2pChannels"] - 1);
    const std::uint64_t bytes = work[direction + "Bytes"];
    const int peer = work.integer(direction + "Rank");
    if (part >= work[channels] || peer == communicator_.integer("rank")) return;
    lanes_.emplace_back(1 + bytes / work[channels] / kUnitsPerStep, step(peer, direction == "send", 1, bytes));
  }

  void load_collective(const Structure& work, const std::string& kernel) {
    const auto is = [&](const char* function) { return kernel.find(function) != std::string::npos; };
    const std::uint64_t count = work[id_ == work.integer("channelLo")   ? "cbd.countLo"
                                     : id_ == work.integer("channelHi") ? "cbd.countHi"
                                                                        : "cbd.countMid"];
    const int root = work.integer("root");
    const int rank = communicator_.integer("rank");
    const int rounds = (is("AllReduce") ? 2 : 1) * (communicator_.integer("nRanks") - 1);
    for (std::uint64_t chunk = 0; chunk <= count / kUnitsPerStep; ++chunk) {
      if (is("Broadcast")) {
        pass_on(rank != root, channel_.integer("ring.next") != root, count << 8 | 'b');
      } else if (is("_Reduce_")) {
        pass_on(channel_.integer("ring.prev") != root, rank != root, count << 8 | 'r');
      } else {
        const std::uint64_t label = count << 8 | (is("AllReduce") ? 'a' : 'g');
        for (int round = 0; round < rounds; ++round) {
          pass_on(false, true, label);
          pass_on(true, false, label);
        }
      }
    }
  }

  // Along the ring.
  void pass_on(bool receives, bool sends, std::uint64_t label) {
    if (receives) lanes_.front().push_back(step(channel_.integer("ring.prev"), false, 0, label));
    if (sends) lanes_.front().push_back(step(channel_.integer("ring.next"), true, 0, label));
  }

  const Library* library_;
  Structure arguments_;
  Structure communicator_;
  Structure channel_;
  int id_;
  int next_batch_;
  std::vector<Lane> lanes_;
};

void run(const Library& library, const Structure& arguments) {
  static std::array<std::mutex, 8> devices;
  std::unique_lock whole_device(devices.at(static_cast<std::size_t>(current_device())), std::defer_lock);
  if (setting("STANDIN_ONE_KERNEL", 0) != 0) whole_device.lock();

  std::vector<Channel> channels;
  for (int id = 0; id < kMaxChannels; ++id) {
    if ((arguments["channelMask"] >> id & 1) != 0)
      channels.emplace_back(library, arguments, id, static_cast<int>(channels.size()));
  }
  const auto* is_aborted =
      arguments.at("ncclKernelComm", arguments.pointer<void>("comm")).pointer<volatile std::uint32_t>("abortFlag");
  constexpr useconds_t kShortestNap = 50;
  constexpr useconds_t kLongestNap = 4000;
  for (useconds_t nap = kShortestNap; !channels.empty() && *is_aborted == 0;) {
    // A broken link carries nothing, though every rank has made its call.
    const bool is_link_up = access("link-is-down", F_OK) != 0;
    bool has_moved = false;
    for (Channel& channel : channels) has_moved |= is_link_up && channel.advance();
    std::erase_if(channels, [](const Channel& channel) { return channel.is_over(); });
    nap = has_moved ? kShortestNap : std::min(2 * nap, kLongestNap);
    if (!has_moved) usleep(nap);
  }
}

}  // namespace

// NCCL passes its arguments as one buffer: `extra` holds a tag, the buffer, another tag, and where its size is.
Work bind_kernel(const Library& library, void** extra) {
  const std::string bytes(static_cast<char*>(extra[1]), *static_cast<std::size_t*>(extra[3]));
  return [&library, bytes] { run(library, {library, "ncclDevKernelArgs", bytes.data()}); };
}

}  // namespace standin::nccl
