/* Usage: long_run STEPS FAULTY_STEP. In that step, rank 1 reduces with another operation. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int values[8] = {0};
  for (int step = 0; step < atoi(argv[1]); ++step) {
    MPI_Sendrecv_replace(values, 1 + step % 7, MPI_INT, (rank + 1) % size, step % 3, (rank + size - 1) % size, step % 3,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const int is_odd = rank == 1 && step == atoi(argv[2]);
    MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INT, is_odd ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);  // @reduce
  }
  return MPI_Finalize();
}
