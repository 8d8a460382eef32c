#include "comm/nccl/settings.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "cuda/streams/driver.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank::nccl {
namespace {

void record_setting(std::string_view name, std::string_view value) {
  if (!value.empty()) the_recorder.note(NoteKind::kSetting, std::string(name) + "=" + std::string(value));
}

// Anyone may add a variable with NCCL's prefix. So a value is kept only if it is a small number under a name that
// suggests no secret, or belongs to one of NCCL's own choices of algorithm, interface and plugin.
bool is_public(std::string_view name, std::string_view value) {
  constexpr std::array<std::string_view, 8> kSecretWords{"KEY",  "TOKEN", "SECRET", "PASS",
                                                         "CRED", "AUTH",  "PSK",    "_PIN"};
  constexpr std::array<std::string_view, 16> kChoices{
      "_ALGO",   "_PROTO", "_IFNAME", "_HCA",  "_LEVEL", "NCCL_NET",      "_PLUGIN",     "NCCL_DEBUG",
      "_SUBSYS", "_MODE",  "_FAMILY", "_FILE", "_RANGE", "_LAUNCH_ORDER", "NCCL_HOSTID", "_POLICY"};
  constexpr std::size_t kMostDigits = 11;
  if (std::ranges::any_of(kSecretWords, [&](std::string_view word) { return name.find(word) != name.npos; }))
    return false;
  const bool is_number = value.size() <= kMostDigits && value.find_first_not_of("-0123456789") == value.npos;
  const bool is_choice = std::ranges::any_of(kChoices, [&](std::string_view end) { return name.ends_with(end); });
  return is_number || (is_choice && value.find_first_of("@?") == value.npos);
}

std::string kernel_module_version() {
  const FileDescriptor file(open("/sys/module/nvidia/version", O_RDONLY | O_CLOEXEC));
  std::array<char, 64> text{};
  const std::string version = read(file.get(), text.data(), text.size() - 1) > 0 ? text.data() : "";
  return version.substr(0, version.find('\n'));
}

}  // namespace

void record_settings(const Invocation& call) {
  const int saved_errno = errno;
  using std::to_string;
  int version = 0;
  auto* get_version = call.sibling<Result(int*)>("ncclGetVersion");
  if (get_version != nullptr && get_version(&version) == kSuccess)
    record_setting("NCCL",
                   to_string(version / 10000) + "." + to_string(version / 100 % 100) + "." + to_string(version % 100));
  if (device::driver().get_version(&version) == device::kSuccess)
    record_setting("the driver's CUDA", to_string(version / 1000) + "." + to_string(version / 10 % 100));
  record_setting("the driver", kernel_module_version());
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::size_t split = variable.find('=');
    if (!variable.starts_with("NCCL_") || split == variable.npos) continue;
    const std::string_view name = variable.substr(0, split);
    const std::string_view value = variable.substr(split + 1);
    record_setting(name, is_public(name, value) ? value : "(not recorded)");
  }
  errno = saved_errno;
}

}  // namespace oddrank::nccl
