/* Usage: slow_loop CALLS MICROSECONDS. Computes for that long before each MPI_Allreduce. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const double pause = 1e-6 * atof(argv[2]);
  double sum = 0;
  for (int calls = atoi(argv[1]); calls > 0; --calls) {
    const double start = MPI_Wtime();
    while (MPI_Wtime() - start < pause) sum += 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
