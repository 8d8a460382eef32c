/* Usage: long_run STEPS FAULTY_STEP [FAULT]. In that step, rank 1 reduces with another operation. With the fault
 * `mistyped` or `unreceived` it sends such a message instead. With `churn`, each step has a communicator of its own.
 * With `ragged` the sizes follow no pattern, so that the log can hold no loop. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int values[8] = {0};
  const char* fault = argc > 3 ? argv[3] : "operation";
  const int churns = strcmp(fault, "churn") == 0;
  for (int step = 0; step < atoi(argv[1]); ++step) {
    MPI_Comm comm = MPI_COMM_WORLD;
    if (churns) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    const int count = 1 + (strcmp(fault, "ragged") == 0 ? (int)((unsigned)step * step * 2654435761U >> 20) : step) % 7;
    MPI_Sendrecv_replace(values, count, MPI_INT, (rank + 1) % size, step % 3, (rank + size - 1) % size, step % 3, comm,
                         MPI_STATUS_IGNORE);
    const int is_now = step == atoi(argv[2]);
    const int sends = is_now && (strcmp(fault, "mistyped") == 0 || strcmp(fault, "unreceived") == 0);
    if (sends && rank == 1) MPI_Send(values, 1, MPI_INT, 0, 9, comm);  // @send
    if (sends && rank == 0 && *fault == 'm') MPI_Recv(values, 1, MPI_FLOAT, 1, 9, comm, MPI_STATUS_IGNORE);
    const int is_odd = rank == 1 && is_now && !sends;
    MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INT, is_odd ? MPI_MAX : MPI_SUM, comm);  // @reduce
    if (churns) MPI_Comm_free(&comm);
  }
  return MPI_Finalize();
}
