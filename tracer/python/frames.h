// Reads CPython's frames without the GIL. This is the only file that knows each version's internals.
#pragma once

#include <Python.h>
#include <sys/uio.h>
#include <unistd.h>

#if PY_VERSION_HEX < 0x030A0000 || PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED)
#error "oddrank supports Python 3.10 to 3.14, with the GIL"
#elif PY_VERSION_HEX < 0x030B0000
#include <frameobject.h>
#else
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace oddrank::python {

// Reads the calling thread's own frames, which cannot change or be freed under it.
struct OwnMemory {
  static bool copy(void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
    return true;
  }
};

// Reads the frames of a thread that may be running. The kernel reports a stale pointer where a load would crash.
struct ChangingMemory {
  static bool copy(void* to, const void* from, std::size_t bytes) {
    const iovec local{to, bytes};
    const iovec remote{const_cast<void*>(from), bytes};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
  }
};

// Zero if the field cannot be read.
template <class Memory, class T>
T load(const T* field) {
  T value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): most fields are pointers.
  return Memory::copy(&value, field, sizeof(T)) ? value : T{};
}

struct CodePoint {
  PyCodeObject* code;
  int offset;  // in bytes
};

#if PY_VERSION_HEX < 0x030B0000
using Frame = PyFrameObject;
#else
using Frame = _PyInterpreterFrame;
#endif

#if PY_VERSION_HEX < 0x030E0000
inline PyObject* object_of(PyObject* reference) { return reference; }
#else
// A frame's references have tags in their lowest bits.
inline PyObject* object_of(_PyStackRef reference) { return reinterpret_cast<PyObject*>(reference.bits & ~3UL); }
#endif

template <class Memory>
Frame* innermost_frame(PyThreadState* thread) {
#if PY_VERSION_HEX < 0x030B0000
  return load<Memory>(&thread->frame);
#elif PY_VERSION_HEX < 0x030D0000
  auto* native = load<Memory>(&thread->cframe);
  return native != nullptr ? load<Memory>(&native->current_frame) : nullptr;
#else
  return load<Memory>(&thread->current_frame);
#endif
}

template <class Memory>
Frame* caller_of(Frame* frame) {
#if PY_VERSION_HEX < 0x030B0000
  return load<Memory>(&frame->f_back);
#else
  return load<Memory>(&frame->previous);
#endif
}

// The code is null for the interpreter's own bookkeeping frames.
template <class Memory>
CodePoint point_of(Frame* frame) {
#if PY_VERSION_HEX < 0x030B0000
  return {load<Memory>(&frame->f_code), load<Memory>(&frame->f_lasti) * 2};
#else
#if PY_VERSION_HEX >= 0x030E0000
  if (load<Memory>(&frame->owner) >= FRAME_OWNED_BY_INTERPRETER) return {};
#elif PY_VERSION_HEX >= 0x030C0000
  if (load<Memory>(&frame->owner) == FRAME_OWNED_BY_CSTACK) return {};
#endif
#if PY_VERSION_HEX < 0x030D0000
  PyCodeObject* code = load<Memory>(&frame->f_code);
  const void* instruction = load<Memory>(&frame->prev_instr);
#else
  auto* code = reinterpret_cast<PyCodeObject*>(object_of(load<Memory>(&frame->f_executable)));
  const void* instruction = load<Memory>(&frame->instr_ptr);
#endif
  const auto first = reinterpret_cast<std::intptr_t>(code) + offsetof(PyCodeObject, co_code_adaptive);
  return {code, static_cast<int>(reinterpret_cast<std::intptr_t>(instruction) - first)};
#endif
}

// The first argument in one of the calling thread's own frames. It is valid only if no inner function captures it.
inline PyObject* first_argument(Frame* frame) {
#if PY_VERSION_HEX < 0x030B0000
  return frame->f_localsplus[0];
#else
  return object_of(frame->localsplus[0]);
#endif
}

// Calls visit(CodePoint) from the innermost frame outwards.
template <class Memory, class Visitor>
void walk(PyThreadState* thread, Visitor visit) {
  constexpr int kMaxFrames = 256;
  Frame* frame = innermost_frame<Memory>(thread);
  for (int depth = 0; frame != nullptr && depth < kMaxFrames; ++depth, frame = caller_of<Memory>(frame)) {
    if (const CodePoint point = point_of<Memory>(frame); point.code != nullptr) visit(point);
  }
}

inline bool holds_gil(PyThreadState* thread) {
#if PY_VERSION_HEX < 0x030C0000
  return _PyThreadState_UncheckedGet() == thread;
#else
  return load<ChangingMemory>(&thread->_status).active != 0;
#endif
}

// The exception that the calling thread is handling in an `except`, `finally` or `__exit__`, or null.
inline PyObject* handled_exception(PyThreadState* thread) {
  for (const _PyErr_StackItem* item = thread->exc_info; item != nullptr; item = item->previous_item) {
    if (item->exc_value != nullptr && PyExceptionInstance_Check(item->exc_value)) return item->exc_value;
  }
  return nullptr;
}

inline PyCodeObject* code_of(const PyTracebackObject* entry) {
#if PY_VERSION_HEX < 0x030B0000
  return entry->tb_frame->f_code;
#else
  return point_of<OwnMemory>(entry->tb_frame->f_frame).code;
#endif
}

// Calls visit(CodePoint) from the handler inwards, to where the exception was raised.
template <class Visitor>
void walk_traceback(PyObject* exception, Visitor visit) {
  PyObject* first = reinterpret_cast<PyBaseExceptionObject*>(exception)->traceback;
  if (first == nullptr || !PyTraceBack_Check(first)) return;
  for (auto* entry = reinterpret_cast<PyTracebackObject*>(first); entry != nullptr; entry = entry->tb_next) {
    visit(CodePoint{code_of(entry), entry->tb_lasti});
  }
}

// Makes a copy of a code object safe to hand to PyCode_Addr2Line.
inline void detach_line_lookup(PyCodeObject& copy, PyObject* line_table) {
  copy.co_linetable = line_table;
#if PY_VERSION_HEX >= 0x030C0000
  copy._co_monitoring = nullptr;
#elif PY_VERSION_HEX >= 0x030B0000
  copy._co_linearray = nullptr;
#endif
}

}  // namespace oddrank::python
