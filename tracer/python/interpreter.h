// What the probe reads from the interpreter's internals for the operator recorder. That recorder keeps to Python's
// stable ABI, so one build of it serves every Python.
#pragma once

#include <Python.h>

#include <cstdint>
#include <span>

namespace oddrank::python {

// None of these needs the GIL.
class Interpreter {
 public:
  struct Frames {
    std::uint64_t key;  // equal for equal stacks
    std::size_t selves;
  };

  // Reads the calling thread's frames. The `self` of each that runs `method` goes into `selves`, the innermost first.
  virtual Frames read_frames(PyThreadState* thread, PyObject* method, std::span<PyObject*> selves) const = 0;
  virtual const PyObject* referent_of(PyObject* weak_reference) const = 0;
  // Where in an object the slot that this descriptor stands for lies, or 0 if it is no slot's.
  virtual Py_ssize_t offset_of_slot(PyObject* descriptor) const = 0;

 protected:
  ~Interpreter() = default;
};

}  // namespace oddrank::python
