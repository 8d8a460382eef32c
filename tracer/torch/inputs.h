// Looks through the boxed arguments of an operator. The c10d adapter shares it.
#pragma once

#include <ATen/core/ivalue.h>

#include <span>

namespace oddrank {

using Inputs = c10::ArrayRef<const c10::IValue>;

template <class Visitor>
void for_each_tensor(const c10::IValue& value, const Visitor& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList() && !value.toListRef().empty() && !value.toListRef().front().isInt()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// The memory that the tensor fills without a gap. It is empty if there is none such, as for a column or a sparse
// tensor.
inline std::span<const std::byte> bytes_of(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const bool is_plain = impl.has_storage() && !impl.is_python_dispatch() && impl.layout() == c10::kStrided &&
                        !impl.is_nested() && !impl.has_symbolic_sizes_strides() &&
                        !impl.key_set().has_any(c10::functorch_transforms_ks) &&
                        !impl.key_set().has(c10::DispatchKey::Functionalize) && impl.storage_initialized();
  if (!is_plain || impl.numel() == 0 || !impl.is_non_overlapping_and_dense()) return {};
  return {static_cast<const std::byte*>(impl.data()), tensor.nbytes()};
}

}  // namespace oddrank
