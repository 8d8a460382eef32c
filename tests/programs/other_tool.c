/* Somebody else's MPI tool, for LD_PRELOAD. */
#include <mpi.h>
#include <stdio.h>

int MPI_Barrier(MPI_Comm communicator) {
  puts("the other tool saw a barrier");
  return PMPI_Barrier(communicator);
}
