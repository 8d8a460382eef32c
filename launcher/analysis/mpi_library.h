// Loads the system's MPI library at run time, for `mpirun oddrank analyze`.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace oddrank {

// The little of MPI that `analyze` uses. It is loaded only under a launcher, so oddrank needs no MPI to build or run.
class MpiLibrary {
 public:
  // Null unless an MPI launcher has started several of this process. Throws UsageError.
  static std::unique_ptr<MpiLibrary> start();

  explicit MpiLibrary(void* library);
  MpiLibrary(const MpiLibrary&) = delete;
  MpiLibrary& operator=(const MpiLibrary&) = delete;
  ~MpiLibrary();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  void send(int to, std::string_view bytes);
  std::string receive(int from);

 private:
  // A pointer in Open MPI and an int in MPICH. Either fits the register that it is passed in.
  using Handle = std::uintptr_t;

  template <class... Arguments>
  int call(const char* function, Arguments... arguments);

  void* library_;
  Handle world_;
  Handle byte_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace oddrank
