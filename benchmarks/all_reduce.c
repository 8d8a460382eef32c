/* Prints the mean time of an 8-byte MPI_Allreduce, in nanoseconds. */
#include <mpi.h>
#include <stdio.h>

enum { kCalls = 1000000 };

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const double one = 1;
  double sum = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int call = 0; call < kCalls; ++call) MPI_Allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) printf("%f\n", (MPI_Wtime() - start) * 1e9 / kCalls);
  return MPI_Finalize();
}
