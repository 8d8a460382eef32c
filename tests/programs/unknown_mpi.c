/* With -DLIBRARY, an MPI that oddrank does not know; without, a program that uses it. */
#include <stdio.h>

int MPI_Init(int* argc, char*** argv);
int MPI_Barrier(int communicator);

#ifdef LIBRARY
int MPI_Init(int* argc, char*** argv) { return argc == NULL || argv == NULL; }
int MPI_Barrier(int communicator) { return printf("barrier on %d\n", communicator) < 0; }
#else
int main(int argc, char** argv) { return MPI_Init(&argc, &argv) || MPI_Barrier(42); }
#endif
