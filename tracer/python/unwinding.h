// Notices an exception that unwinds a frame from which the rank has made calls, whether or not it is caught later.
// Code that raises nothing runs as it would without this.
#pragma once

#include "tracer/python/frames.h"

#include <array>
#include <atomic>
#include <utility>

namespace oddrank::python {

class UnwindingWatch {
 public:
  // `report` takes the exception and its traceback. Returns the callback for sys.monitoring's RAISE event.
  static PyObject* start(PyObject* report) {
    static PyMethodDef method{"on_raise", on_raise, METH_VARARGS, nullptr};
    Py_IncRef(report);
    report_ = report;
    return PyCFunction_New(&method, nullptr);
  }

  // These two need no GIL.
  static void add(const PyCodeObject* code) { codes_[slot_of(code)].store(true, std::memory_order_relaxed); }

  // Before 3.12, the interpreter passes exceptions to the thread's trace function even while tracing is switched off.
  static void arm([[maybe_unused]] PyThreadState* own_thread) {
#if PY_VERSION_HEX < 0x030C0000
    if (report_ != nullptr && own_thread->c_tracefunc == nullptr) own_thread->c_tracefunc = on_trace_event;
#endif
  }

 private:
  static constexpr int kSlotBits = 16;

  // Code objects may share a slot. That only costs a record, since the aggregator compares the frames themselves.
  static std::size_t slot_of(const PyCodeObject* code) {
    return reinterpret_cast<std::uintptr_t>(code) * 0x9E3779B97F4A7C15ULL >> (64 - kSlotBits);
  }

  // The exception has arrived in the traceback's first frame, so it has unwound the second.
  static void on_arrival(PyObject* exception, PyObject* traceback) {
    if (traceback == nullptr || !PyTraceBack_Check(traceback)) return;
    const PyTracebackObject* unwound = reinterpret_cast<PyTracebackObject*>(traceback)->tb_next;
    if (unwound == nullptr || !codes_[slot_of(code_of(unwound))].load(std::memory_order_relaxed)) return;
    // Iterators end this way, and so do programs.
    if (PyErr_GivenExceptionMatches(exception, PyExc_Exception) == 0 ||
        PyErr_GivenExceptionMatches(exception, PyExc_StopIteration) != 0)
      return;
    Py_DecRef(PyObject_CallFunctionObjArgs(report_, exception, traceback, nullptr));
    const bool was_interrupted = PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0;
    PyErr_Clear();
    if (was_interrupted) PyErr_SetInterrupt();
  }

  // (code, offset, exception)
  static PyObject* on_raise(PyObject* /*self*/, PyObject* arguments) {
    PyObject* exception = PyTuple_GET_ITEM(arguments, 2);
    on_arrival(exception, reinterpret_cast<PyBaseExceptionObject*>(exception)->traceback);
    return Py_NewRef(Py_None);
  }

#if PY_VERSION_HEX < 0x030C0000
  // When this returns, the interpreter switches tracing on if the thread has a trace function. So the function removes
  // itself. It is put back when the event's tuple is freed, which comes next.
  static int on_trace_event(PyObject* /*self*/, PyFrameObject* /*frame*/, int event, PyObject* details) {
    PyThreadState_Get()->c_tracefunc = nullptr;
    if (event != PyTrace_EXCEPTION) return 0;
    on_arrival(PyTuple_GET_ITEM(details, 1), PyTuple_GET_ITEM(details, 2));
    PyObject* trigger = PyCapsule_New(&report_, nullptr, [](PyObject*) { arm(PyThreadState_Get()); });
    if (trigger == nullptr) PyErr_Clear();
    if (trigger != nullptr) Py_DecRef(std::exchange(PyTuple_GET_ITEM(details, 0), trigger));
    return 0;
  }
#endif

  static inline PyObject* report_ = nullptr;
  static inline std::array<std::atomic<bool>, 1U << kSlotBits> codes_{};
};

}  // namespace oddrank::python
