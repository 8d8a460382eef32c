// Runs `mpirun -n K oddrank analyze`, in which rank 0 examines the logs that the other ranks serve it.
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
  // At rank 0, the destructor tells the other ranks to stop serving.
  ~MpiTeam();

  [[nodiscard]] bool is_leader() const;
  // Rank 0 passes its text, and all get it.
  std::string share(const std::string& text);
  // At rank 0, returns the other ranks as log sources.
  [[nodiscard]] std::vector<LogSource*> helpers() const;
  // At the other ranks, answers requests until rank 0 has finished.
  void serve(LogServer& logs);

 private:
  class Helper;

  std::unique_ptr<MpiLibrary> mpi_;
  std::vector<std::unique_ptr<Helper>> helpers_;
  bool has_shared_ = false;
};

}  // namespace oddrank
