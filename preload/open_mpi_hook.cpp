// Makes the mpirun of Open MPI 4 forward oddrank's variables to other nodes.
//
// mpirun has two lists of variables to forward: mca_base_env_list, and the -x options of its command line and of --tune
// files. It refuses to start if both are used, and only mpirun knows which one the user chose.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "tracer/base/environment.h"
#include "tracer/hooking/symbols.h"

namespace oddrank {
namespace {

constexpr const char* kUsersList = "OMPI_MCA_mca_base_env_list";

std::vector<std::string> names_to_forward() {
  const char* list = std::getenv(settings::kForwarded);
  std::vector<std::string> names;
  for (std::string_view rest = list != nullptr ? list : ""; !rest.empty();) {
    const std::string name(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    if (std::getenv(name.c_str()) != nullptr) names.push_back(name);
  }
  return names;
}

// The user's entries come later, and win.
void add_to_users_list(std::string list) {
  const char* delimiter = std::getenv("OMPI_MCA_mca_base_env_list_delimiter");
  for (const std::string& name : names_to_forward()) list.insert(0, name + (delimiter != nullptr ? delimiter : ";"));
  setenv(kUsersList, list.c_str(), 1);
}

// `entries` is null, or a list of NAME=VALUE that ends with a null and that mpirun frees.
char** add_to_tuned(char** entries) {
  std::vector<char*> all;
  for (char** entry = entries; entry != nullptr && *entry != nullptr; ++entry) all.push_back(*entry);
  for (const std::string& name : names_to_forward()) {
    const auto is_same = [&](std::string_view entry) { return entry.starts_with(name + "="); };
    if (std::ranges::none_of(all, is_same)) all.push_back(strdup((name + "=" + std::getenv(name.c_str())).c_str()));
  }
  auto** grown = all.empty() ? nullptr : static_cast<char**>(std::calloc(all.size() + 1, sizeof(char*)));
  if (grown == nullptr) return entries;
  std::ranges::copy(all, grown);
  std::free(entries);
  return grown;
}

}  // namespace

// mpirun calls this for the -x options of --tune files, just before it looks at the other list.
extern "C" [[gnu::visibility("default")]] int mca_base_var_process_env_list_from_file(char*** entries) {
  void* next = find_next_definition("mca_base_var_process_env_list_from_file", "libopen-pal");
  const int result = next != nullptr ? reinterpret_cast<int (*)(char***)>(next)(entries) : 0;
  if (const char* list = std::getenv(kUsersList)) {
    add_to_users_list(list);
  } else if (result == 0) {
    *entries = add_to_tuned(*entries);
  }
  return result;
}

}  // namespace oddrank
