/* Usage: traffic STEPS [CHANGE [NAME]]. Three layers reduce in each step. CHANGE alters that, and NAME is a region's.
 */
#include <mpi.h>
#include <oddrank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int data[64], gathered[64];

static void run_layer(const char* change, int layer, int rank) {
  const int count = strcmp(change, "larger") == 0 && layer == 1 ? 5 : 4;
  MPI_Op operation = strcmp(change, "mismatch") == 0 && rank == 1 ? MPI_MAX : MPI_SUM;
  if (strcmp(change, "none") == 0) return;
  MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, operation, MPI_COMM_WORLD);                              // @reduce
  if (strcmp(change, "gather") == 0) MPI_Allgather(data, 1, MPI_INT, gathered, 1, MPI_INT, MPI_COMM_WORLD);  // @gather
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Bcast(data, 16, MPI_INT, 0, MPI_COMM_WORLD);
  for (int step = 0; step < atoi(argv[1]); ++step) {
    oddrank_step(step);
    oddrank_begin(argc > 3 ? argv[3] : "layers");
    for (int layer = 0; layer < 3; ++layer) {
      char name[16];
      snprintf(name, sizeof name, "%d", layer);
      oddrank_begin(name);
      run_layer(argc > 2 ? argv[2] : "", layer, rank);
      oddrank_end();
    }
    oddrank_end();
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
