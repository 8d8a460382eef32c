// `mpirun -n K oddrank analyze`: rank 0 examines, and the others serve it the logs that they can see.
#pragma once

#include <memory>
#include <vector>

#include "launcher/analysis/log_server.h"

namespace oddrank {

class MpiLibrary;

class MpiTeam {
 public:
  // Null unless an MPI launcher has started several of this process. Throws UsageError.
  static std::unique_ptr<MpiTeam> join();

  explicit MpiTeam(std::unique_ptr<MpiLibrary> library);
  MpiTeam(const MpiTeam&) = delete;
  MpiTeam& operator=(const MpiTeam&) = delete;
  // At rank 0, this lets the others go.
  ~MpiTeam();

  [[nodiscard]] bool is_leader() const;
  // Rank 0 passes its text, and all get it.
  std::string share(const std::string& text);
  // At rank 0.
  [[nodiscard]] std::vector<LogSource*> helpers() const;
  // At the others, until rank 0 has finished.
  void serve(LogServer& logs);

 private:
  class Helper;

  std::unique_ptr<MpiLibrary> mpi_;
  std::vector<std::unique_ptr<Helper>> helpers_;
  bool has_shared_ = false;
};

}  // namespace oddrank
