#include <mpi.h>
#include <oddrank.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (unsigned step = 0; step < 3; ++step) {
    oddrank_step(step);
    const oddrank::Region solver("solver");
    const bool is_odd = argc == 1 && rank == 1 && step == 2;
    double residual = 1;
    oddrank_begin("residual");
    MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, is_odd ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
    oddrank_end();
  }
  return MPI_Finalize();
}
