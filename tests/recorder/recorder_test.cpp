// The recorder on several threads at once. scripts/sanitize runs this.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "tracer/base/environment.h"
#include "tracer/reader/reader.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

constexpr int kThreads = 4;
constexpr int kWaves = 3;
constexpr int kCalls = 400;

void use_everything(GroupId group) {
  Recorder& recorder = the_recorder;
  for (int turn = 0; turn < kCalls; ++turn) {
    const std::string name = std::string(300, 'x') + std::to_string(turn);
    const FrameView frame{FrameKind::kPython, name, "function", 1};
    CallSpec call{.op = Op::kAllReduce, .group = group, .site = recorder.define_site(mix(0, name), {&frame, 1})};
    OperandList operands(recorder.scratch());
    operands.add(Role::kData, recorder.define_basic_type("f32", 4), 2);
    operands.attach_to(call);
    if (recorder.has_room_for_detail()) recorder.enter({{.operation = recorder.define_name(name)}}, {});
    const CallId id = recorder.call(call);
    const auto address = reinterpret_cast<std::uintptr_t>(&call);
    recorder.allocated(Pool::kTensors, 0, address, 64);
    recorder.wait({&id, 1}, WaitMode::kAll, call.site);
    recorder.done(id, Outcome::kCompleted);
    recorder.resume(false);
    recorder.released(Pool::kTensors, address);
    recorder.leave({}, {});
    recorder.note(NoteKind::kRemark, "said once");
  }
}

TEST(Recorder, KeepsOneOrderForThreadsThatComeAndGo) {
  const fs::path folder = fs::path(testing::TempDir()) / ("oddrank-recorder-test-" + std::to_string(getpid()));
  fs::create_directories(folder);
  setenv(settings::kLogFolder, folder.c_str(), 1);
  ASSERT_TRUE(the_recorder.join({0, 1, "test", identity_flags::kJoined}));
  const std::array members{0};
  const GroupId group = the_recorder.define_group({.key = 1, .api = Api::kMpi, .members = members});
  for (int wave = 0; wave < kWaves; ++wave) {
    std::array<std::jthread, kThreads> threads;
    for (std::jthread& thread : threads) thread = std::jthread(use_everything, group);
  }

  LogReader reader(*fs::directory_iterator(folder));
  std::uint64_t calls = 0;
  int notes = 0;
  while (reader.read_some([&](Event&& event) {
    if (const auto* call = std::get_if<event::Call>(&event.body)) {
      EXPECT_EQ(call->sequence, calls++);
    }
    notes += std::holds_alternative<event::Note>(event.body) ? 1 : 0;
  })) {
  }
  EXPECT_EQ(calls, kThreads * kWaves * kCalls);
  EXPECT_EQ(notes, 1);
  EXPECT_EQ(reader.damage(), "");
  EXPECT_EQ(the_recorder.device_tensors().in_use, 0);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace oddrank
