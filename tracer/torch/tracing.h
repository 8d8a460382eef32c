// What all parts of the operator recorder share.
#pragma once

// Python 3.10's stable ABI.
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <atomic>
#include <string>
#include <vector>

#include "tracer/log/selection.h"
#include "tracer/python/interpreter.h"
#include "tracer/recorder/recorder.h"
#include "tracer/values/fingerprint.h"

namespace oddrank::ops {

// Set once, before any callback is installed.
struct Tracing {
  Recorder* recorder = nullptr;
  const python::Interpreter* interpreter = nullptr;
  decltype(&oddrank_fingerprint) fingerprint = nullptr;
  decltype(&oddrank_fingerprint_on_device) fingerprint_on_device = nullptr;  // null if oddrank was built without CUDA

  // From python/oddrank/_tracing.py.
  PyObject* module_call = nullptr;  // the code of Module.__call__
  PyObject* name_modules = nullptr;
  PyObject* describe_spec = nullptr;
  PyObject* set_eval_frame = nullptr;
  PyObject* on_moment = nullptr;  // null unless replicas are checked

  bool writes_log = false;
  bool takes_values = false;
  std::vector<std::string> module_patterns;
  NumberSet steps;
  std::atomic<bool> counts_steps{true};
};

// Never destroyed, like all state here: operators run during exit.
inline Tracing& tracing = *new Tracing;

inline NameId intern(std::string_view name) { return tracing.recorder->define_name(name); }

// Holds the GIL, with Dynamo kept from compiling what is called and with any pending exception set aside.
class PythonAccess {
 public:
  PythonAccess() : gil_(PyGILState_Ensure()) {
    PyErr_Fetch(&type_, &value_, &traceback_);
    frame_hook_ = call(tracing.set_eval_frame, Py_None);
  }
  PythonAccess(const PythonAccess&) = delete;
  PythonAccess& operator=(const PythonAccess&) = delete;

  ~PythonAccess() {
    const bool was_interrupted = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0;
    PyErr_Clear();
    if (frame_hook_ != nullptr) Py_DecRef(call(tracing.set_eval_frame, frame_hook_));
    Py_DecRef(frame_hook_);
    if (was_interrupted) PyErr_SetInterrupt();
    PyErr_Restore(type_, value_, traceback_);
    PyGILState_Release(gil_);
  }

  static PyObject* call(PyObject* function, PyObject* argument) {
    return PyObject_CallFunctionObjArgs(function, argument, nullptr);
  }

  static std::string_view text_of(PyObject* bytes) {
    if (bytes == nullptr || !PyBytes_Check(bytes)) return "?";
    return {PyBytes_AsString(bytes), static_cast<std::size_t>(PyBytes_Size(bytes))};
  }

 private:
  PyGILState_STATE gil_;
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
  PyObject* frame_hook_ = nullptr;
};

}  // namespace oddrank::ops
