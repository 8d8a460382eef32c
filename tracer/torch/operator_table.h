// Caches what is worked out from each operator's schema, so that the work is done only once.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <cstring>
#include <memory>

#include "tracer/torch/encoder.h"
#include "tracer/torch/inputs.h"

namespace oddrank::ops {

// Operators that give fresh memory, or another view of what there is, although their schemas do not say so.
inline bool moves_no_data(std::string_view name) {
  constexpr std::array<std::string_view, 17> kNames{
      "aten::empty",          "aten::empty_like",   "aten::empty_strided",
      "aten::empty_permuted", "aten::new_empty",    "aten::new_empty_strided",
      "aten::resize_",        "aten::resize_as_",   "aten::set_",
      "aten::_unsafe_view",   "aten::unsafe_split", "aten::unsafe_split_with_sizes",
      "aten::as_strided_",    "aten::detach_",      "aten::t_",
      "aten::transpose_",     "aten::record_stream"};
  return std::ranges::count(kNames, name) != 0;
}

inline std::uint64_t hash_of(std::span<const std::uint64_t> words) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : words) hash = mix(hash, word);
  return hash;
}

struct OperatorInfo {
  struct Parameter {
    NameId keyword;  // 0 if it is passed by position
    Meaning meaning;
    bool is_written;
    std::uint64_t default_hash;  // of its default value's words, or 0 if it has none
  };

  NameId name = 0;
  std::vector<Parameter> parameters;
  bool is_built_in = false;
  bool is_ignored = false;
  bool is_annotation = false;
  // A composite operator only calls other operators.
  bool is_composite_on_cpu = false;
  bool is_composite_on_device = false;
  bool is_autocast_on_cpu = false;
  bool is_autocast_on_device = false;
  bool makes_no_values = false;  // it gives a view, or memory that holds nothing yet
  bool reads_no_values = false;  // it looks only at its arguments' shapes
  bool returns_nothing = false;
  bool is_collective = false;
  bool is_functional_collective = false;
  bool has_shared_result = false;  // all members get the same result
  std::string base_name;

  // Encodes the arguments as DebugMode lists them, without those that are at their defaults and that Python could leave
  // out.
  void encode(Encoder& encoder, Inputs inputs) const {
    arguments::Writer& out = encoder.out;
    std::size_t needed = 0;
    for (std::size_t index = 0; index < std::min(inputs.size(), parameters.size()); ++index) {
      const Parameter& parameter = parameters[index];
      if (parameter.keyword != 0) {
        out.cut_to(needed);
        out.add(arguments::Tag::kKeyword, parameter.keyword);
      }
      const std::size_t start = out.size();
      encoder.add(inputs[index], parameter.meaning);
      if (parameter.default_hash == 0 || hash_of(out.words().subspan(start)) != parameter.default_hash)
        needed = out.size();
    }
    out.cut_to(needed);
  }
};

class OperatorTable {
 public:
  struct Cached {
    const char* key;
    const OperatorInfo* info;
  };
  using Cache = std::array<Cached, 1024>;  // one thread's
  // Returns null for a range that is no operator. The overload's name lies within the schema, so the name's address
  // identifies the schema.
  const OperatorInfo* find(const at::RecordFunction& call, Cache& cache) {
    const char* key = call.overload_name();
    Cached& cached = cache[reinterpret_cast<std::uintptr_t>(key) * 0x9E3779B97F4A7C15ULL >> 54];
    // A library's operators can be unregistered, and their addresses go to others.
    if (cached.key != key || (cached.info != nullptr && !cached.info->is_built_in &&
                              std::strcmp(cached.info->base_name.c_str(), call.name()) != 0)) {
      cached = {key, look_up(call)};
    }
    return cached.info;
  }

  SpinLock lock;

 private:
  const OperatorInfo* look_up(const at::RecordFunction& call) {
    {
      const std::lock_guard guard(lock);
      const auto known = known_.find(call.overload_name());
      if (known != known_.end() && known->second->base_name == call.name()) return known->second;
    }
    const std::optional<c10::FunctionSchema> schema = call.operator_schema();
    if (!schema) return nullptr;
    const OperatorInfo* info = examine(*schema).release();
    const std::lock_guard guard(lock);
    return known_[call.overload_name()] = info;
  }

  static Meaning meaning_of(const c10::Argument& argument) {
    c10::TypePtr type = argument.real_type();
    if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
    return type->kind() == c10::TypeKind::ScalarTypeType     ? Meaning::kType
           : type->kind() == c10::TypeKind::LayoutType       ? Meaning::kLayout
           : type->kind() == c10::TypeKind::MemoryFormatType ? Meaning::kMemoryFormat
                                                             : Meaning::kPlain;
  }

  static std::unique_ptr<OperatorInfo> examine(const c10::FunctionSchema& schema) {
    auto info = std::make_unique<OperatorInfo>();
    const std::string& name = info->base_name = schema.name();
    const auto writer = std::make_unique<arguments::Writer>();
    for (const c10::Argument& argument : schema.arguments()) {
      Encoder encoder(*writer);
      if (argument.default_value()) encoder.add(*argument.default_value(), meaning_of(argument));
      info->parameters.push_back({argument.kwarg_only() ? intern(argument.name()) : 0, meaning_of(argument),
                                  argument.alias_info() != nullptr && argument.alias_info()->isWrite(),
                                  hash_of(writer->words())});
    }
    // reshape calls _reshape_alias only where no dispatch mode is looking, so DebugMode shows a view instead.
    const bool is_view = name == "aten::_reshape_alias";
    if (is_view) info->parameters.pop_back();
    info->name =
        intern(is_view ? "aten::view" : name + (schema.overload_name().empty() ? "" : "." + schema.overload_name()));
    info->is_built_in = name.starts_with("aten::");
    info->is_ignored = name.starts_with("profiler::") || name.starts_with("prim::");
    info->is_annotation = name == "oddrank::annotate";
    info->returns_nothing = schema.returns().empty();
    info->is_collective = name.starts_with("c10d::");
    info->has_shared_result = name.starts_with("c10d::allreduce_") || name == "c10d::broadcast_";
    info->is_functional_collective = name.starts_with("_c10d_functional") && !name.ends_with("::wait_tensor");
    info->makes_no_values =
        moves_no_data(name) || (!schema.returns().empty() && schema.returns()[0].alias_info() != nullptr &&
                                !schema.returns()[0].alias_info()->isWrite());
    info->reads_no_values = info->makes_no_values || name.ends_with("_like") || name.starts_with("aten::new_") ||
                            name.starts_with("aten::is_") || name.starts_with("aten::_has_") ||
                            name.starts_with("aten::sym_");
    if (const auto handle = c10::Dispatcher::singleton().findSchema(schema.operator_name())) {
      const auto has = [&](c10::DispatchKey key) { return handle->hasKernelForDispatchKey(key); };
      const bool is_composite =
          has(c10::DispatchKey::CompositeImplicitAutograd) && !has(c10::DispatchKey::CompositeExplicitAutograd);
      info->is_composite_on_cpu = is_composite && !has(c10::DispatchKey::CPU);
      info->is_composite_on_device = is_composite && !has(c10::DispatchKey::CUDA);
      info->is_autocast_on_cpu = has(c10::DispatchKey::AutocastCPU);
      info->is_autocast_on_device = has(c10::DispatchKey::AutocastCUDA);
    }
    return info;
  }

  std::unordered_map<const char*, const OperatorInfo*> known_;
};

inline OperatorTable& operator_table = *new OperatorTable;

}  // namespace oddrank::ops
