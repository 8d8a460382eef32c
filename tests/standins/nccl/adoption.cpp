// Moves each loaded copy of NVIDIA's NCCL onto the simulated device, in this process's memory alone.
//
// The library holds a static CUDA runtime, which needs a real driver. But its symbol table names that runtime's
// functions, so the start of each is overwritten with a jump to the stand-in's.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

#include "tests/standins/nccl/library.h"
#include "tracer/hooking/loaded_objects.h"

namespace standin::nccl {
namespace {

// A rank that is killed leaves its shared memory behind, so that goes into the job's own folder.
std::string privately(std::string_view path) {
  constexpr std::string_view kShared = "/dev/shm/";
  return std::string(path.starts_with(kShared) ? path.substr(kShared.size()) : path);
}

int make_private_file(char* pattern) {
  std::string path = privately(pattern);
  const int file = mkstemp(path.data());
  path.copy(pattern + std::strlen(pattern) - path.size(), path.size());
  return file;
}

// NCCL's threads spin while they wait, which would starve a machine of two cores.
ssize_t receive_or_nap(int socket, void* data, std::size_t bytes, int flags) {
  const ssize_t received = recv(socket, data, bytes, flags);
  if (received >= 0 || errno != EAGAIN) return received;
  usleep(200);
  errno = EAGAIN;
  return received;
}

void* replacement_for_import(std::string_view name) {
  if (name == "sched_yield") return reinterpret_cast<void*>(+[] { return usleep(300); });
  if (name == "recv") return reinterpret_cast<void*>(receive_or_nap);
  if (name == "mkstemp") return reinterpret_cast<void*>(make_private_file);
  if (name == "unlink")
    return reinterpret_cast<void*>(+[](const char* path) { return unlink(privately(path).c_str()); });
  if (name != "open") return nullptr;
  return reinterpret_cast<void*>(
      +[](const char* path, int flags, mode_t mode) { return open(privately(path).c_str(), flags, mode); });
}

// The library's file, for what the dynamic linker does not load.
class Image {
 public:
  explicit Image(const std::string& path) : bytes_(std::filesystem::file_size(path)) {
    const int file = open(path.c_str(), O_RDONLY);
    start_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_READ, MAP_PRIVATE, file, 0));
    close(file);
  }
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image() { munmap(start_, bytes_); }

  [[nodiscard]] std::span<const Elf64_Shdr> sections() const {
    const auto* header = reinterpret_cast<const Elf64_Ehdr*>(start_);
    return {reinterpret_cast<const Elf64_Shdr*>(start_ + header->e_shoff), header->e_shnum};
  }

  template <class Entry>
  [[nodiscard]] std::span<const Entry> entries(const Elf64_Shdr& section) const {
    return {reinterpret_cast<const Entry*>(start_ + section.sh_offset), section.sh_size / sizeof(Entry)};
  }

  [[nodiscard]] const char* name(const Elf64_Shdr& table, const Elf64_Sym& symbol) const {
    return start_ + sections()[table.sh_link].sh_offset + symbol.st_name;
  }

 private:
  std::size_t bytes_;
  char* start_;
};

void jump_to_standin(char* function, std::size_t room, const char* name) {
  static void* const runtime = dlopen("libcudart.so.13", RTLD_NOW);
  // oddrank would take what dlsym finds for the program's own calls.
  void* target = dlvsym(runtime, name, "libcudart.so.13");
  if (target == nullptr) target = reinterpret_cast<void*>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
  std::array<unsigned char, 12> code{0x48, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xE0};  // mov $target, %rax; jmp *%rax
  if (room < code.size()) return;
  std::memcpy(&code[2], &target, sizeof target);
  const auto into_page = reinterpret_cast<std::uintptr_t>(function) % static_cast<std::uintptr_t>(getpagesize());
  mprotect(function - into_page, into_page + code.size(), PROT_READ | PROT_WRITE | PROT_EXEC);
  std::memcpy(function, code.data(), code.size());
}

void adopt_symbols(const Image& image, const Elf64_Shdr& table, char* base, Library& library) {
  for (const Elf64_Sym& symbol : image.entries<Elf64_Sym>(table)) {
    const std::string_view name = image.name(table, symbol);
    char* address = base + symbol.st_value;
    if (name == "ncclDevKernelForFunc") library.kernel_of_function = reinterpret_cast<void**>(address);
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_value == 0) continue;
    if (name.starts_with("cuda") && std::isupper(name[4]) != 0) jump_to_standin(address, symbol.st_size, name.data());
    if (name.find("ncclDevKernel_") != name.npos && name.find("device_stub") == name.npos)
      kernel_at(address) = {std::string(name), [&library](void** extra) { return bind_kernel(library, extra); }};
  }
}

void adopt_imports(const Image& image, const Elf64_Shdr& relocations, char* base) {
  const Elf64_Shdr& table = image.sections()[relocations.sh_link];
  for (const Elf64_Rela& relocation : image.entries<Elf64_Rela>(relocations)) {
    const Elf64_Sym& symbol = image.entries<Elf64_Sym>(table)[ELF64_R_SYM(relocation.r_info)];
    if (void* replacement = replacement_for_import(image.name(table, symbol)))
      oddrank::replace_relocated_pointer(reinterpret_cast<void**>(base + relocation.r_offset), replacement);
  }
}

void adopt(const std::string& path, char* base) {
  Library& library = *new Library;
  std::ifstream layout(path + ".layout");
  for (std::string name; layout >> name;) layout >> library.layout[name].offset >> library.layout[name].size;
  if (library.layout.empty()) {
    std::fprintf(stderr, "%s.layout is missing: this NCCL was not installed by scripts/install-nccl\n", path.c_str());
    std::abort();
  }
  const Image image(path);
  for (const Elf64_Shdr& section : image.sections()) {
    if (section.sh_type == SHT_SYMTAB) adopt_symbols(image, section, base, library);
    if (section.sh_type == SHT_RELA) adopt_imports(image, section, base);
  }
}

}  // namespace

// A program that opens NCCL later calls this again.
extern "C" [[gnu::constructor]] void standin_adopt_nccl() {
  static std::set<std::string> adopted;
  std::vector<std::pair<std::string, char*>> copies;
  oddrank::any_loaded_object([&](const dl_phdr_info& object) {
    if (std::string_view(object.dlpi_name).ends_with("/libnccl.so.2") && adopted.insert(object.dlpi_name).second)
      copies.emplace_back(object.dlpi_name, reinterpret_cast<char*>(object.dlpi_addr));
    return false;
  });
  for (const auto& [path, base] : copies) adopt(path, base);
}

}  // namespace standin::nccl
