// Usage: helpers [--fixed]. Rank 1 reaches a shared helper from the wrong caller, after an error handler has thrown.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <stdexcept>
#include <vector>

namespace solver {

template <class Number>
inline void sum(std::vector<Number>& values) {
  const int count = static_cast<int>(values.size());
  MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);  // @helper
}

void throw_error(MPI_Comm* /*communicator*/, int* /*code*/, ...) { throw std::runtime_error("MPI"); }

void survive_an_error() {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(throw_error, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  try {
    MPI_Send(nullptr, 0, MPI_INT, 99, 0, MPI_COMM_WORLD);
  } catch (const std::runtime_error&) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  }
}

}  // namespace solver

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  solver::survive_an_error();
  std::vector<double> residual(2);
  std::vector<double> energy(3);
  for (int step = 0; step < 3; ++step) {
    if (argc > 1 || rank != 1 || step != 2) solver::sum(residual);  // @usual
    solver::sum(energy);                                            // @odd
  }
  return MPI_Finalize();
}
