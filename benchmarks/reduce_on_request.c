/* For each number in its input, makes that many calls of MPI_Allreduce and answers. In between, no rank spins. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int next_request(int rank) {
  char line[32];
  int calls = rank == 0 && fgets(line, sizeof line, stdin) != NULL ? atoi(line) : 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibcast(&calls, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
  for (int has_come = 0; !has_come; usleep(10000)) MPI_Test(&request, &has_come, MPI_STATUS_IGNORE);
  return calls;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int calls = 0; (calls = next_request(rank)) > 0;) {
    for (double one = 1, sum = 0; calls > 0; --calls) MPI_Allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) puts("done");
    fflush(stdout);
  }
  return MPI_Finalize();
}
