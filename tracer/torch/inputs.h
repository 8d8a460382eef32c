// Looks through the boxed arguments of an operator. The c10d adapter shares it.
#pragma once

#include <ATen/core/ivalue.h>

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

}  // namespace oddrank
