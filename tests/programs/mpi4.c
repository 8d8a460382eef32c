/* Usage: mpi4 NAME, on three ranks. Calls functions that came with MPI 4; the one named gets a wrong argument. */
#include <mpi.h>
#include <string.h>

#if MPI_VERSION >= 4
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int in[8] = {0};
  int out[8] = {0};

  MPI_Datatype four = MPI_DATATYPE_NULL;
  const MPI_Count lengths[] = {1, 3};
  const MPI_Count places[] = {0, 4};
  const MPI_Datatype parts[] = {MPI_INT, rank == 1 && strcmp(argv[1], "large_count") == 0 ? MPI_FLOAT : MPI_INT};
  MPI_Type_create_struct_c(2, lengths, places, parts, &four);
  MPI_Type_commit(&four);
  MPI_Bcast_c(in, rank == 0 ? 4 : 1, rank == 0 ? MPI_INT : four, 0, MPI_COMM_WORLD);  // @large_count

  MPI_Request requests[2];
  const MPI_Op sum = rank == 2 && strcmp(argv[1], "persistent") == 0 ? MPI_MAX : MPI_SUM;
  MPI_Allreduce_init(out, in, 1, MPI_INT, sum, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);  // @persistent
  MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
  for (int turn = 0; turn < 2; ++turn) {
    /* Persistent collectives may be started in any order. */
    MPI_Start(&requests[rank % 2]);
    MPI_Start(&requests[1 - rank % 2]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  }
  MPI_Request_free(&requests[0]);
  MPI_Request_free(&requests[1]);

  const MPI_Datatype type = rank == 0 && strcmp(argv[1], "exchange") == 0 ? MPI_FLOAT : MPI_INT;
  const int right = (rank + 1) % 3;
  const int left = (rank + 2) % 3;
  MPI_Isendrecv(out, 2, type, right, 0, in, 2, MPI_INT, left, 0, MPI_COMM_WORLD, requests);  // @exchange
  MPI_Wait(requests, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
#endif
