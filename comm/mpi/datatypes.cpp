// Flattens a datatype to its signature: the sequence of basic types, without displacements.
#include <algorithm>
#include <span>

#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

constexpr std::size_t kMaxRuns = 256;
constexpr int kMaxDepth = 64;

struct NamedRun {
  std::string basic;
  std::uint64_t count;
};

// The runs, `repeat` times over.
struct Signature {
  std::vector<NamedRun> runs;
  std::uint64_t repeat = 1;
  bool is_opaque = false;

  void append(const Signature& part, std::uint64_t times) {
    times *= part.repeat;
    is_opaque |= part.is_opaque;
    if (times == 0 || part.runs.empty()) return;
    if (part.runs.size() == 1) return append({part.runs[0].basic, part.runs[0].count * times});
    for (std::uint64_t turn = 0; turn < times && !is_opaque; ++turn) {
      for (const NamedRun& run : part.runs) append(run);
    }
  }

  void append(const NamedRun& run) {
    if (!runs.empty() && runs.back().basic == run.basic) {
      runs.back().count += run.count;
    } else if (runs.size() < kMaxRuns) {
      runs.push_back(run);
    } else {
      is_opaque = true;
    }
  }
};

// How a type was made. The large-count functions are used if they exist, since the others abort on large-count types.
struct Recipe {
  explicit Recipe(Word type) {
    static const bool has_large_counts = find_next_definition("PMPI_Type_get_envelope_c") != nullptr;
    int combiner = 0;
    if (has_large_counts) {
      library<"PMPI_Type_get_envelope_c">(type, &sizes[0], &sizes[1], &sizes[2], &sizes[3], &combiner);
    } else {
      std::array<int, 3> small{};
      library<"PMPI_Type_get_envelope">(type, &small[0], &small[1], &small[2], &combiner);
      sizes = {small[0], small[1], -1, small[2]};
    }
  }

  [[nodiscard]] bool is_named() const { return sizes[3] == 0; }

  // The caller frees the parts that are not named.
  void read(Word type) {
    const auto room = [&](std::size_t index) { return static_cast<std::size_t>(sizes[index] + 1); };
    std::vector<int> integers(room(0));
    std::vector<Word> addresses(room(1));
    numbers.resize(room(2));
    parts.resize(room(3) - 1);
    if (sizes[2] < 0) {
      library<"PMPI_Type_get_contents">(type, sizes[0], sizes[1], sizes[3], integers.data(), addresses.data(),
                                        parts.data());
    } else {
      library<"PMPI_Type_get_contents_c">(type, sizes[0], sizes[1], sizes[2], sizes[3], integers.data(),
                                          addresses.data(), numbers.data(), parts.data());
    }
    if (sizes[2] <= 0) numbers.assign(integers.begin(), integers.end());
  }

  std::array<std::int64_t, 4> sizes{};  // of integers, addresses, large counts and types
  std::vector<std::int64_t> numbers;    // for a struct: how many blocks, then their lengths
  std::vector<Word> parts;
};

std::uint64_t size_of(Word type) {
  long long bytes = 0;
  library<"PMPI_Type_size_x">(type, &bytes);
  return static_cast<std::uint64_t>(std::max(bytes, 0LL));
}

std::string name_of(Word type) {
  std::array<char, 256> name{};
  int length = 0;
  library<"PMPI_Type_get_name">(type, name.data(), &length);
  return name.data();
}

Signature basic_signature(const std::string& name) {
  if (!name.starts_with("MPI_")) return {.is_opaque = true};
  // The pairs for MPI_MINLOC and MPI_MAXLOC.
  if (name.starts_with("MPI_2")) return {{{"MPI_" + name.substr(5), 2}}};
  for (const std::string first : {"MPI_FLOAT", "MPI_DOUBLE", "MPI_LONG", "MPI_SHORT", "MPI_LONG_DOUBLE"}) {
    if (name == first + "_INT") return {{{first, 1}, {"MPI_INT", 1}}};
  }
  return {{{name, 1}}};
}

// Combiners are numbered differently in each library, and are not needed: a type is named, is one
// older type over and over, or is a struct.
Signature flatten(const Abi& abi, Word type, int depth) {
  const std::uint64_t bytes = size_of(type);
  if (bytes == 0) return {};
  Recipe recipe(type);
  if (recipe.is_named()) return basic_signature(name_of(type));
  if (depth > kMaxDepth) return {.is_opaque = true};

  recipe.read(type);
  const std::vector<Word>& parts = recipe.parts;
  Signature signature;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    Word part = abi.handle_at(word_of(parts.data()), index);
    if (parts.size() == 1) {
      signature = flatten(abi, part, depth + 1);
      signature.repeat *= bytes / std::max<std::uint64_t>(size_of(part), 1);
    } else if (!signature.is_opaque && recipe.numbers[index + 1] > 0) {
      signature.append(flatten(abi, part, depth + 1), static_cast<std::uint64_t>(recipe.numbers[index + 1]));
    }
    if (!Recipe(part).is_named()) library<"PMPI_Type_free">(&part);
  }
  return signature;
}

std::string describe(const Signature& signature, std::uint64_t bytes) {
  constexpr std::size_t kShownRuns = 4;
  if (signature.is_opaque || signature.runs.empty()) return "{" + std::to_string(bytes) + " bytes}";
  const bool is_uniform = signature.runs.size() == 1;
  std::string text;
  for (const NamedRun& run : std::span(signature.runs).first(std::min(signature.runs.size(), kShownRuns))) {
    const std::uint64_t count = run.count * (is_uniform ? signature.repeat : 1);
    text += (text.empty() ? "" : ", ") + (count == 1 ? "" : std::to_string(count) + " ") + run.basic;
  }
  if (signature.runs.size() > kShownRuns) text += ", ...";
  if (!is_uniform && signature.repeat != 1) text = std::to_string(signature.repeat) + " (" + text + ")";
  return "{" + text + "}";
}

Datatype define(const Abi& abi, Word type) {
  const std::uint64_t bytes = size_of(type);
  const Signature signature = flatten(abi, type, 0);
  std::vector<format::TypeRun> runs;
  std::uint32_t flags = signature.is_opaque ? type_flags::kOpaque : 0;
  for (const NamedRun& run : signature.runs) {
    runs.push_back({mix(0, run.basic), run.count});
    if (run.basic == "MPI_PACKED") flags |= type_flags::kPacked;
    if (run.basic == "MPI_BYTE" && signature.runs.size() == 1) flags |= type_flags::kBytes;
  }
  const std::string name = Recipe(type).is_named() ? name_of(type) : describe(signature, bytes);
  return {the_recorder.define_type({name, bytes, runs, signature.repeat, flags}), bytes};
}

}  // namespace

[[gnu::noinline]] Datatype learn_datatype(Session& session, Word handle) {
  if (handle == 0 || handle == session.abi.null_type) return {};
  const Datatype type = define(session.abi, handle);
  session.datatypes.exchange(handle, type);
  return type;
}

int free_datatype(const Invocation& call) {
  const Word handle = call.arguments[0] != 0 ? call.session->abi.handle_at(call.arguments[0]) : 0;
  if (call.session->datatypes.take(handle).id != 0) the_recorder.interrupt_echoes();
  return call.forward();
}

}  // namespace oddrank::mpi
