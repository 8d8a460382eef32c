// The probe's entry points, for python/oddrank/_rank.py. There is one probe for each minor version of Python. The
// rules in tracer/recorder/recorder.h apply.
#include "tracer/python/python_stacks.h"

#include <structmember.h>

#include <bit>

#include "tracer/python/interpreter.h"
#include "tracer/recorder/recorder.h"

namespace oddrank::python {
namespace {

class ThisInterpreter final : public Interpreter {
 public:
  Frames read_frames(PyThreadState* thread, PyObject* method, std::span<PyObject*> selves) const override {
    constexpr int kMaxFrames = 1000;
    Frames read{};
    Frame* frame = innermost_frame<OwnMemory>(thread);
    for (int depth = 0; frame != nullptr && depth < kMaxFrames; ++depth, frame = caller_of<OwnMemory>(frame)) {
      const CodePoint point = point_of<OwnMemory>(frame);
      if (point.code == nullptr) continue;
      // A code object's address may be reused, but hardly together with that of its line table.
      read.key = std::rotl(read.key, 7) +
                 (reinterpret_cast<std::uintptr_t>(point.code) + (static_cast<std::uint64_t>(point.offset) << 40) +
                  reinterpret_cast<std::uintptr_t>(point.code->co_linetable) * 8191) *
                     0x9E3779B97F4A7C15ULL;
      PyObject* self = reinterpret_cast<PyObject*>(point.code) == method ? first_argument(frame) : nullptr;
      if (self != nullptr && read.selves < selves.size()) selves[read.selves++] = self;
    }
    return read;
  }

  const PyObject* referent_of(PyObject* weak_reference) const override {
    return reinterpret_cast<PyWeakReference*>(weak_reference)->wr_object;
  }

  Py_ssize_t offset_of_slot(PyObject* descriptor) const override {
    if (Py_TYPE(descriptor) != &PyMemberDescr_Type) return 0;
    return reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member->offset;
  }
};

const ThisInterpreter interpreter;
PythonStacks stacks;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void oddrank_attach(Recorder* recorder, unsigned long main_thread) {
  stacks.adopt_main_thread(*recorder, main_thread);
  recorder->set_stack_source(stacks);
}

void oddrank_follow_backward_passes(int (*current_pass)()) { stacks.follow_backward_passes(current_pass); }

PyObject* oddrank_watch_unwinding(PyObject* report) { return UnwindingWatch::start(report); }

const Interpreter* oddrank_interpreter() { return &interpreter; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace oddrank::python
