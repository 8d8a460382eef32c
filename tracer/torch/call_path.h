// The line that a thread is at and the modules that it is in, both read from its Python frames.
//
// Nothing in nn.Module is hooked, because every kind of hook changes what torch.compile sees. So a module is
// noticed at its first operator, and one that runs none is not noticed at all.
#pragma once

#include <array>
#include <mutex>
#include <unordered_map>

#include "tracer/base/spin_lock.h"
#include "tracer/torch/tracing.h"

namespace oddrank::ops {

struct ModuleInfo {
  NameId name = 0;
  bool is_selected = false;
};

class ModuleNames {
 public:
  ModuleInfo find(PyObject* module) {
    if (const auto known = look_up(module)) return *known;
    // Python names the module, and everything in it.
    const PythonAccess python;
    PyObject* pairs = PythonAccess::call(tracing.name_modules, module);
    for (Py_ssize_t index = 0; pairs != nullptr && index < PyList_Size(pairs); ++index) {
      PyObject* pair = PyList_GetItem(pairs, index);
      add(PyTuple_GetItem(pair, 0), PythonAccess::text_of(PyTuple_GetItem(pair, 1)));
    }
    Py_DecRef(pairs);
    return look_up(module).value_or(ModuleInfo{});
  }

  SpinLock lock;

 private:
  struct Entry {
    PyObject* reference;  // weak, to tell when the address has gone to another object
    ModuleInfo info;

    [[nodiscard]] bool refers_to(const PyObject* module) const {
      return tracing.interpreter->referent_of(reference) == module;
    }
  };

  std::optional<ModuleInfo> look_up(PyObject* module) {
    const std::lock_guard guard(lock);
    const auto found = entries_.find(module);
    return found != entries_.end() && found->second.refers_to(module) ? std::optional(found->second.info)
                                                                      : std::nullopt;
  }

  void add(PyObject* module, std::string_view name) {
    const Entry entry{PyWeakref_NewRef(module, nullptr),
                      {name.empty() ? 0 : intern(name), is_module_selected(tracing.module_patterns, name)}};
    if (entry.reference == nullptr) return;
    const std::lock_guard guard(lock);
    Py_DecRef(std::exchange(entries_[module], entry).reference);
    if (entries_.size() < 2 * size_after_purge_) return;
    std::erase_if(entries_, [](const auto& known) {
      const bool is_gone = !known.second.refers_to(known.first);
      if (is_gone) Py_DecRef(known.second.reference);
      return is_gone;
    });
    size_after_purge_ = std::max(entries_.size(), size_after_purge_);
  }

  std::unordered_map<PyObject*, Entry> entries_;
  std::size_t size_after_purge_ = 1024;
};

inline ModuleNames& module_names = *new ModuleNames;

// One thread's current line and modules, with a cache of its sites.
class CallPath {
 public:
  static constexpr std::size_t kMaxModules = 64;

  void read(PyThreadState* thread) {
    const auto frames = thread != nullptr ? tracing.interpreter->read_frames(thread, tracing.module_call, modules_)
                                          : python::Interpreter::Frames{};
    key_ = frames.key;
    count_ = frames.selves;
  }

  [[nodiscard]] std::uint64_t key() const { return key_; }
  [[nodiscard]] std::size_t depth() const { return count_; }
  // The module at this level of nesting, where level 0 is the outermost.
  [[nodiscard]] PyObject* module(std::size_t level) const { return modules_[count_ - 1 - level]; }

  SiteId site() {
    if (key_ == 0) return 0;
    Known& known = sites_[(key_ >> 32) % sites_.size()];
    if (known.key != key_)
      known = {key_, tracing.recorder->has_room_for_detail() ? tracing.recorder->interpreter_site() : 0};
    return known.site;
  }

  void forget_sites() { sites_ = {}; }

 private:
  struct Known {
    std::uint64_t key;
    SiteId site;
  };

  std::uint64_t key_ = 0;
  std::size_t count_ = 0;
  std::array<PyObject*, kMaxModules> modules_{};
  std::array<Known, 4096> sites_{};
};

}  // namespace oddrank::ops
