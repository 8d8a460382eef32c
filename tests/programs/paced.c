/* Usage: paced FOLDER. All ranks reduce until the file FOLDER/end exists. Other files there make things happen. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static int exists(const char* folder, const char* name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return access(path, F_OK) == 0;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int has_differed = 0;
  for (int step = 0, ends = 0; !ends; ++step) {
    while (rank == size - 1 && exists(argv[1], "pause")) usleep(20000);  // @pauses
    /* Every rank looks for the end first, so that it cannot miss a file that was made before that one. */
    ends = exists(argv[1], "end");
    const int differs = rank == size - 1 && !has_differed && exists(argv[1], "differ");
    has_differed |= differs;
    int value = 1;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, differs ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);  // @reduces
    for (int call = exists(argv[1], "flood") ? 100 : 0; call > 0; --call)
      MPI_Bcast(&value, (int)((unsigned)(step + call) * call * 2654435761U >> 31), MPI_INT, 0, MPI_COMM_SELF);
    MPI_Allreduce(MPI_IN_PLACE, &ends, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (rank == 0 && step % 10 == 0) printf("step %d\n", step);
    fflush(stdout);
    usleep(20000);
  }
  if (rank == 0) printf("finished\n");
  return MPI_Finalize();
}
