// What can be learnt of a tensor without dispatching anything.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "tracer/base/spin_lock.h"
#include "tracer/torch/tracing.h"
#include "tracer/torch/type_names.h"

namespace oddrank::ops {

inline bool is_subclass(const at::Tensor& tensor) { return tensor.key_set().has(c10::DispatchKey::Python); }

inline bool is_fake(const at::Tensor& tensor) {
  return is_subclass(tensor) && tensor.has_storage() &&
         tensor.unsafeGetTensorImpl()->unsafe_storage().device().is_meta();
}

inline bool has_plain_shape(const at::Tensor& tensor) {
  return !tensor.is_nested() && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

inline NameId type_name(c10::ScalarType type) {
  static std::array<std::atomic<NameId>, 256> names{};
  std::atomic<NameId>& name = names[static_cast<std::uint8_t>(type)];
  if (name.load(std::memory_order_relaxed) == 0) name = intern(short_name(type));
  return name.load(std::memory_order_relaxed);
}

template <class Slot>
PyObject* object_in(const Slot& slot) {
  if constexpr (requires { slot.load_pyobj(); }) {
    return slot.load_pyobj();
  } else {
    return slot._unchecked_untagged_pyobj();
  }
}

// A borrowed reference, or null if Python has never seen the tensor.
inline PyObject* python_object_of(const at::Tensor& tensor) {
  return object_in(*tensor.unsafeGetTensorImpl()->pyobj_slot());
}

// Names the mesh and placements of DTensors. They lie in a Python spec object that repeated operators share, so names
// are cached by that object.
class Layouts {
 public:
  void learn(PyTypeObject* type, Py_ssize_t spec_offset) {
    spec_offset_ = spec_offset;
    type_ = type;
  }

  // The DTensor's spec object, or null for any other tensor.
  [[nodiscard]] PyObject* spec_of(const at::Tensor& tensor) const {
    PyTypeObject* type = is_subclass(tensor) ? type_.load() : nullptr;
    PyObject* object = type != nullptr ? python_object_of(tensor) : nullptr;
    if (object == nullptr || (Py_TYPE(object) != type && PyType_IsSubtype(Py_TYPE(object), type) == 0)) return nullptr;
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + spec_offset_);
  }

  NameId name_of(PyObject* spec) {
    constexpr std::size_t kMaxSpecs = 4096;
    {
      const std::lock_guard guard(lock);
      if (const auto known = names_.find(spec); known != names_.end()) return known->second;
    }
    const PythonAccess python;
    PyObject* text = PythonAccess::call(tracing.describe_spec, spec);
    const NameId name = intern(PythonAccess::text_of(text));
    Py_DecRef(text);
    std::unordered_map<PyObject*, NameId> dropped;
    {
      const std::lock_guard guard(lock);
      if (names_.size() == kMaxSpecs) dropped.swap(names_);
      if (names_.emplace(spec, name).second) Py_IncRef(spec);
    }
    for (const auto& [old, old_name] : dropped) Py_DecRef(old);
    return name;
  }

  SpinLock lock;

 private:
  std::atomic<PyTypeObject*> type_{nullptr};
  Py_ssize_t spec_offset_ = 0;
  std::unordered_map<PyObject*, NameId> names_;  // holds references, so that no address is reused
};

inline Layouts& layouts = *new Layouts;

inline values::Element element_of(c10::ScalarType type) {
  using c10::ScalarType;
  using values::Element;
  switch (c10::toRealValueType(type)) {
    case ScalarType::Char: return Element::kI8;
    case ScalarType::Short: return Element::kI16;
    case ScalarType::Int: return Element::kI32;
    case ScalarType::Long: return Element::kI64;
    case ScalarType::Half: return Element::kF16;
    case ScalarType::BFloat16: return Element::kBf16;
    case ScalarType::Float: return Element::kF32;
    case ScalarType::Double: return Element::kF64;
    case ScalarType::Float8_e4m3fn: return Element::kF8E4M3;
    case ScalarType::Float8_e5m2: return Element::kF8E5M2;
    case ScalarType::Float8_e4m3fnuz: return Element::kF8E4M3Fnuz;
    case ScalarType::Float8_e5m2fnuz: return Element::kF8E5M2Fnuz;
    default: break;
  }
  const std::size_t bytes = c10::elementSize(c10::toRealValueType(type));
  return bytes == 1 ? Element::kU8 : bytes == 2 ? Element::kU16 : bytes == 4 ? Element::kU32 : Element::kU64;
}

// Identifies the tensor's storage. The tensor must be one for which view_of succeeds.
inline std::uint64_t storage_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
}

// Describes where the tensor's elements lie. Returns nothing if it is sparse, nested, a wrapper, or has been freed.
inline std::optional<values::TensorView> view_of(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::DispatchKeySet keys = tensor.key_set();
  const bool is_wrapped = keys.has_any(
      c10::DispatchKeySet{c10::DispatchKey::Python, c10::DispatchKey::Functionalize, c10::DispatchKey::FuncTorchBatched,
                          c10::DispatchKey::FuncTorchGradWrapper, c10::DispatchKey::ZeroTensor});
  if (is_wrapped || !(impl.is_cpu() || impl.is_cuda()) || impl.layout() != c10::kStrided || !has_plain_shape(tensor) ||
      !impl.has_storage() || impl.dim() >= values::kMaxDimensions) {
    return std::nullopt;
  }
  const std::int64_t parts = tensor.is_complex() ? 2 : 1;
  values::TensorView view{nullptr, element_of(tensor.scalar_type()), static_cast<int>(impl.dim()) + 1, {}, {}};
  std::int64_t last = impl.storage_offset();
  for (int axis = 0; axis < impl.dim(); ++axis) {
    view.sizes[axis] = impl.sizes()[axis];
    view.strides[axis] = impl.strides()[axis] * parts;
    last += (view.sizes[axis] - 1) * impl.strides()[axis];
  }
  view.sizes[impl.dim()] = parts;
  view.strides[impl.dim()] = 1;
  if (impl.numel() == 0) return view;
  if (static_cast<std::size_t>(last + 1) * impl.itemsize() > impl.unsafe_storage().nbytes()) return std::nullopt;
  view.data = impl.data();
  return view;
}

}  // namespace oddrank::ops
