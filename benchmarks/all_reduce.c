/* Usage: all_reduce CALLS [ring]. Prints the mean nanoseconds of an 8-byte MPI_Allreduce: first of calls that go
 * straight to the library, past any tool, and then of ordinary ones. The two kinds take turns in blocks, CALLS of each.
 * With `ring`, the ordinary ones pay the least that any recorder could. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kBlock = 10000, kRingRecords = 1 << 16 };

typedef int (*AllReduce)(const void*, void*, int, MPI_Datatype, MPI_Op, MPI_Comm);

static AllReduce find_in_library(void) {
  Dl_info library;
  dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_library_version"), &library);
  return (AllReduce)dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "PMPI_Allreduce");
}

static uint64_t ticks(void) {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_nsec;
#endif
}

static int with_ring(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  static volatile uint64_t ring[kRingRecords][8];
  static uint64_t calls;
  volatile uint64_t* record = ring[++calls % kRingRecords];
  const uint64_t words[] = {ticks(), calls, count, (uintptr_t)type, (uintptr_t)op, (uintptr_t)comm, (uintptr_t)in};
  for (int index = 0; index < 7; ++index) record[index] = words[index];
  const int result = MPI_Allreduce(in, out, count, type, op, comm);
  record[7] = ticks();
  return result;
}

static double time_block(AllReduce all_reduce) {
  const double one = 1;
  double sum = 0;
  const double start = MPI_Wtime();
  for (int call = 0; call < kBlock; ++call) all_reduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return MPI_Wtime() - start;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int blocks = atoi(argv[1]) / kBlock;
  const AllReduce direct = find_in_library();
  double direct_seconds = 0;
  double ordinary_seconds = 0;
  time_block(direct);
  for (int block = 0; block < blocks; ++block) {
    direct_seconds += time_block(direct);
    ordinary_seconds += time_block(argc > 2 ? with_ring : MPI_Allreduce);
  }
  const double scale = 1e9 / kBlock / blocks;
  if (rank == 0) printf("ns %f %f\n", direct_seconds * scale, ordinary_seconds * scale);
  return MPI_Finalize();
}
