// Usage: generate FOLDER RANKS plain|packed|list
//
// Writes the run of a data, tensor and pipeline parallel PyTorch job, eight ranks to a host. In the last step one rank
// calls the wrong collective, and all others come to wait. `list` prints the collectives instead, for another tool.
#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "launcher/base/parallel.h"
#include "launcher/runs/job_file.h"
#include "tests/support/log_image.h"
#include "tracer/reader/packer.h"
#include "tracer/recorder/numbering.h"

namespace oddrank {
namespace {

using format::Lane;

constexpr int kTensorParallel = 8;
constexpr int kStages = 4;
constexpr int kLayers = 7;
constexpr int kSteps = 40;  // of 50 collectives
constexpr Nanoseconds kCallTime = 300'000;
constexpr Nanoseconds kStart = 1000 * kSecond;

enum Mesh : GroupId { kWorld = 1, kTensor, kData, kPipeline };
constexpr std::array kMeshNames{"", "default", "tp", "dp", "pp"};

struct Instruction {
  Op op;
  Mesh mesh;
  std::int64_t count;
  int layer;
  Phase phase;
  int direction = 0;  // of a message's peer
};

std::vector<Instruction> plan_step() {
  std::vector<Instruction> step;
  for (const Phase phase : {Phase::kForward, Phase::kBackward}) {
    const int onward = phase == Phase::kForward ? 1 : -1;
    step.push_back({Op::kReceive, kPipeline, 8192, -1, phase, -onward});
    for (int layer = 0; layer < kLayers; ++layer) {
      step.push_back({Op::kAllGather, kData, 4096, layer, phase});
      step.insert(step.end(), 2, {Op::kAllReduce, kTensor, 8192, layer, phase});
      if (phase == Phase::kBackward) step.push_back({Op::kReduceScatter, kData, 4096, layer, phase});
    }
    step.push_back({Op::kSend, kPipeline, 8192, -1, phase, onward});
  }
  step.push_back({Op::kAllReduce, kWorld, 1, -1, Phase::kForward});
  return step;
}

class Job {
 public:
  explicit Job(int size) : size_(size), stops_(static_cast<std::size_t>(size)) { run_last_step(); }

  [[nodiscard]] format::RankRun members(int rank, Mesh mesh) const {
    const int stage_size = size_ / kStages;
    if (mesh == kTensor) return {rank - rank % kTensorParallel, 1, kTensorParallel};
    if (mesh == kData)
      return {rank - rank % stage_size + rank % kTensorParallel, kTensorParallel,
              static_cast<std::uint32_t>(stage_size / kTensorParallel)};
    return mesh == kPipeline ? format::RankRun{rank % stage_size, stage_size, kStages}
                             : format::RankRun{0, 1, static_cast<std::uint32_t>(size_)};
  }
  [[nodiscard]] int stage(int rank) const { return rank / (size_ / kStages); }
  [[nodiscard]] int culprit() const { return size_ * 3 / 7; }
  [[nodiscard]] Nanoseconds end() const { return kStart + (kSteps * step_.size() + 2) * kCallTime; }

  // Gives the instruction, its line, its step, and whether it completes.
  template <class Visitor>
  void for_each_call(int rank, Visitor visit) const {
    for (int step = 0; step < kSteps; ++step) {
      const std::size_t stop = step == kSteps - 1 ? stops_[static_cast<std::size_t>(rank)] : step_.size();
      for (std::size_t line = 0; line < step_.size() && line <= stop; ++line) {
        Instruction instruction = step_[line];
        const bool is_fault = rank == culprit() && line == stop;
        if (is_fault) instruction.op = Op::kAllGather;
        if (has_peer(rank, instruction)) visit(instruction, line, step, line != stop);
      }
    }
  }

 private:
  static constexpr std::size_t kFaultyLine = 47;

  [[nodiscard]] bool has_peer(int rank, const Instruction& instruction) const {
    return stage(rank) + instruction.direction >= 0 && stage(rank) + instruction.direction < kStages;
  }

  [[nodiscard]] bool can_pass(int rank) const {
    const std::size_t line = stops_[static_cast<std::size_t>(rank)];
    const Instruction& instruction = step_[line];
    const format::RankRun group = members(rank, instruction.mesh);
    if (instruction.op == Op::kSend || !has_peer(rank, instruction)) return true;
    if (instruction.op == Op::kReceive) {
      const auto send = std::find_if(step_.begin() + static_cast<std::ptrdiff_t>(line), step_.end(),
                                     [](const Instruction& later) { return later.op == Op::kSend; });
      const int sender = rank + instruction.direction * group.stride;
      return std::cmp_greater(stops_[static_cast<std::size_t>(sender)], send - step_.begin());
    }
    for (int index = 0; std::cmp_less(index, group.count); ++index) {
      const int member = group.first + index * group.stride;
      if (stops_[static_cast<std::size_t>(member)] < line || (member == culprit() && line == kFaultyLine)) return false;
    }
    return true;
  }

  void run_last_step() {
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (int rank = 0; rank < size_; ++rank) {
        for (; can_pass(rank); has_moved = true) ++stops_[static_cast<std::size_t>(rank)];
      }
    }
  }

  int size_;
  std::vector<Instruction> step_ = plan_step();
  std::vector<std::size_t> stops_;
};

SiteId site_of(const Instruction& instruction) {
  return 1 + 2 * static_cast<SiteId>(instruction.op) + (instruction.mesh == kData ? 1 : 0);
}

void define(const Job& job, int rank, int size, Nanoseconds time, test::LogImage& image) {
  const auto add = [&](const auto& body, const auto& fill) {
    TailBuilder tail = image.tail();
    fill(tail);
    image.add(Lane::kDefinitions, time, body, tail.finish());
  };
  add(format::Identity{static_cast<std::uint32_t>(rank), static_cast<std::uint32_t>(size), identity_flags::kJoined},
      [](TailBuilder& tail) { tail.add_text("generated"); });
  add(format::Type{.id = 1, .bytes = 2, .repeat = 1, .runs = 1}, [](TailBuilder& tail) {
    tail.add(format::TypeRun{mix(0, "bf16"), 1});
    tail.add_text("bf16");
  });
  for (const Mesh mesh : {kWorld, kTensor, kData, kPipeline}) {
    const format::RankRun members = job.members(rank, mesh);
    add(
        format::Group{
            .key = mix(mesh, static_cast<std::uint64_t>(members.first) << 8), .id = mesh, .runs = 1, .api = Api::kC10d},
        [&](TailBuilder& tail) {
          tail.add(members);
          tail.add_text(kMeshNames.at(mesh));
          tail.add_text("");
        });
  }
  for (NameId layer = 0; layer < kLayers; ++layer)
    add(format::Name{layer + 1}, [&](TailBuilder& tail) { tail.add_text(fmt::format("Model.layers.{}", layer)); });
  std::set<SiteId> sites;
  job.for_each_call(rank, [&](const Instruction& instruction, auto...) { sites.insert(site_of(instruction)); });
  for (const SiteId site : sites) {
    add(format::Site{site, 2}, [&](TailBuilder& tail) {
      tail.add_frame({FrameKind::kPython, "/job/model.py", "forward", 100 + site});
      tail.add_frame({FrameKind::kPython, "/job/train.py", "main", 41});
    });
  }
}

// The records are those that a c10d call leaves with Gloo.
test::LogImage record(const Job& job, int rank, int size, std::int64_t skew) {
  const Nanoseconds start = kStart + static_cast<Nanoseconds>(skew);
  test::LogImage image(fmt::format("node{}", rank / kTensorParallel), start, start);
  define(job, rank, size, start, image);
  std::map<Mesh, GroupNumbering> numbering;
  CallId id = 0;
  const std::size_t lines = plan_step().size();
  job.for_each_call(rank, [&](const Instruction& instruction, std::size_t line, int step, bool completes) {
    const Nanoseconds time = start + (static_cast<std::size_t>(step) * lines + line + 1) * kCallTime +
                             mix(static_cast<std::uint64_t>(rank), ++id) % (kCallTime / 4);
    const std::int64_t whole = instruction.count * job.members(rank, instruction.mesh).count;
    TailBuilder operands = image.tail();
    const auto add_operand = [&](Role role, std::int64_t count) {
      operands.add(format::Operand{.type = 1, .extents = 1, .role = role, .count = count});
      operands.add(count);
    };
    const bool gathers = instruction.op == Op::kAllGather;
    const bool scatters = instruction.op == Op::kReduceScatter;
    add_operand(gathers    ? Role::kSend
                : scatters ? Role::kSendSplit
                           : Role::kData,
                scatters ? whole : instruction.count);
    if (gathers || scatters)
      add_operand(gathers ? Role::kReceiveSplit : Role::kReceive, gathers ? whole : instruction.count);
    const int peer = instruction.direction != 0 ? job.stage(rank) + instruction.direction : kNoPeer;
    const Reduction reduction = scatters || instruction.op == Op::kAllReduce ? Reduction::kSum : Reduction::kNone;
    format::Call call{.id = id,
                      .thread = 1,
                      .group = instruction.mesh,
                      .site = site_of(instruction),
                      .peer = peer,
                      .flags = call_flags::kProvisional,
                      .op = instruction.op,
                      .reduction = reduction,
                      .position = {.module = static_cast<NameId>(instruction.layer + 1),
                                   .step = static_cast<std::uint32_t>(step),
                                   .phase = instruction.phase}};
    numbering[instruction.mesh].number({.op = call.op,
                                        .reduction = reduction,
                                        .peer = peer,
                                        .agreement = static_cast<std::uint64_t>(instruction.count)},
                                       call);
    image.add(Lane::kCommunication, time, call, operands.finish());
    image.add(Lane::kCommunication, time + 9'000,
              format::Done{.id = id, .peer = kNoPeer, .outcome = Outcome::kEnqueued});
    TailBuilder awaited = image.tail();
    awaited.add(id);
    image.add(Lane::kCommunication, time + 11'000, format::Wait{.thread = 1, .site = call.site, .calls = 1},
              awaited.finish());
    if (!completes) return;
    image.add(Lane::kCommunication, time + kCallTime / 2,
              format::Done{.id = id, .peer = kNoPeer, .outcome = Outcome::kCompleted});
    image.add(Lane::kCommunication, time + kCallTime / 2 + 4'000, format::Resume{1, 0});
  });
  return image;
}

void write_run(const Job& job, int size, const std::filesystem::path& folder, bool packs) {
  const auto name_of = [](int rank) { return fmt::format("rank-{}.node{}.1.1.oddlog", rank, rank / kTensorParallel); };
  const auto skew_of = [](int rank) { return static_cast<std::int64_t>(rank / kTensorParallel * kSecond * 37); };
  std::filesystem::create_directories(folder / "logs");
  in_parallel(static_cast<std::size_t>(size), [&](std::size_t index) {
    const auto rank = static_cast<int>(index);
    const std::string path = folder / "logs" / name_of(rank);
    record(job, rank, size, skew_of(rank)).write(path);
    if (!packs) return;
    std::ofstream packed(path + std::string(kPackedSuffix));
    for (LogPacker packer((LogReader(path))); !packer.is_done();) packed << packer.next(1U << 20);
    std::filesystem::remove(path);
  });
  JobFile stored{.command = {"torchrun", "train.py"},
                 .directory = "/job",
                 .situation = {Stop::kCannotGoOn, job.end() + 2 * kSecond, 1},
                 .host = "node0",
                 .spans_nodes = true};
  for (int rank = 0; rank < size; ++rank) {
    stored.observations[name_of(rank)] = {};
    stored.clock_offsets[name_of(rank)] = -skew_of(rank);
  }
  std::ofstream(folder / "job.json") << stored.to_text();
  fmt::print("{}\n", job.culprit());
}

void list_collectives(const Job& job, int size) {
  for (int rank = 0; rank < size; ++rank) {
    job.for_each_call(rank, [&](const Instruction& instruction, std::size_t /*line*/, int /*step*/, bool completes) {
      const format::RankRun members = job.members(rank, instruction.mesh);
      if (instruction.direction != 0) return;
      fmt::print("{} {} {} {} {} {} {} {} {:d}\n", rank, kMeshNames.at(instruction.mesh), members.first, members.stride,
                 members.count, traits(instruction.op).name, instruction.count, 100 + site_of(instruction), completes);
    });
  }
}

}  // namespace
}  // namespace oddrank

int main(int argc, char** argv) {
  const int size = argc == 4 ? std::atoi(argv[2]) : 0;
  if (size < 64 || size % 32 != 0) {
    fmt::print(stderr, "Usage: generate FOLDER RANKS plain|packed|list. RANKS is a multiple of 32, from 64\n");
    return 2;
  }
  const oddrank::Job job(size);
  const std::string_view form = argv[3];
  form == "list" ? oddrank::list_collectives(job, size) : oddrank::write_run(job, size, argv[1], form == "packed");
}
