// Which of the operators that RecordFunction reports are those that DebugMode would show.
#pragma once

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "tracer/torch/operator_table.h"

namespace oddrank::ops {

struct Operands {
  bool is_on_device = false;
  bool is_distributed = false;
  bool is_fake = false;
};

inline Operands inspect(Inputs inputs) {
  Operands operands;
  for (const c10::IValue& input : inputs) {
    if (input.isDevice()) operands.is_on_device |= !input.toDevice().is_cpu();
    for_each_tensor(input, [&](const at::Tensor& tensor) {
      operands.is_on_device |= !tensor.key_set().has_backend(c10::BackendComponent::CPUBit);
      if (!is_subclass(tensor)) return;
      if (layouts.spec_of(tensor) != nullptr) {
        operands.is_distributed = true;
      } else {
        operands.is_fake |= is_fake(tensor);
      }
    });
  }
  return operands;
}

// Whether the operator is hidden, so that the operators that it calls are shown in its place.
inline bool is_transparent(const OperatorInfo& info, bool is_on_device) {
  const bool may_be_cast = is_on_device ? info.is_autocast_on_device : info.is_autocast_on_cpu;
  if (may_be_cast && !c10::impl::tls_is_dispatch_key_excluded(is_on_device ? c10::DispatchKey::AutocastCUDA
                                                                           : c10::DispatchKey::AutocastCPU))
    return true;
  return (is_on_device ? info.is_composite_on_device : info.is_composite_on_cpu) && !c10::InferenceMode::is_enabled();
}

// Whether a compiler is running the operators, on no real data.
inline bool is_tracing_mode() {
  using Modes = c10::impl::TorchDispatchModeTLS;
  using Key = c10::impl::TorchDispatchModeKey;
  return c10::impl::dispatch_mode_enabled() &&
         (Modes::get_mode(Key::FAKE) || Modes::get_mode(Key::PROXY) || Modes::get_mode(Key::FUNCTIONAL));
}

}  // namespace oddrank::ops
