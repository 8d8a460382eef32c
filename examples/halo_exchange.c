/* A ring of ranks in which each sends before it receives. That works until the halo outgrows MPI's buffers.
 *
 *   mpicc -g examples/halo_exchange.c -o halo_exchange
 *   oddrank run -- mpirun -n 3 ./halo_exchange [--fixed]
 */
#include <mpi.h>
#include <string.h>

enum { kCells = 100000 };
static double edge[kCells], halo[kCells];

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int right = (rank + 1) % size;
  const int left = (rank + size - 1) % size;
  if (argc > 1 && strcmp(argv[1], "--fixed") == 0) {
    MPI_Sendrecv(edge, kCells, MPI_DOUBLE, right, 0, halo, kCells, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
  } else {
    MPI_Send(edge, kCells, MPI_DOUBLE, right, 0, MPI_COMM_WORLD);
    MPI_Recv(halo, kCells, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
  return 0;
}
