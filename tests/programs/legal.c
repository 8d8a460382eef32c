/* Correct MPI that a naive checker takes for faulty, on four ranks. It prints a sum of all that it receives. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, right, left;
static int in[64], out[64];
static long total;

static void tally(void) {
  for (int index = 0; index < 64; ++index) total += (long)in[index] * (index + 1);
}

static void equal_signatures(void) {
  MPI_Datatype strided = MPI_DATATYPE_NULL;
  MPI_Type_vector(4, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  MPI_Bcast(rank == 0 ? out : in, rank == 0 ? 1 : 4, rank == 0 ? strided : MPI_INT, 0, WORLD);
  MPI_Type_free(&strided);
  /* The handle is reused for a type of another size. */
  MPI_Type_contiguous(3, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  MPI_Bcast(rank == 0 ? out : in, rank == 0 ? 1 : 3, rank == 0 ? strided : MPI_INT, 0, WORLD);
  MPI_Type_free(&strided);
  MPI_Bcast(in, rank == 1 ? 1 : 2, rank == 1 ? MPI_2INT : MPI_INT, 0, WORLD);
  MPI_Bcast(in, 0, rank == 1 ? MPI_DOUBLE : MPI_INT, 0, WORLD);
  char packed[64];
  int position = 0;
  MPI_Pack(out, 2, MPI_INT, packed, sizeof packed, &position, WORLD);
  MPI_Sendrecv(packed, position, MPI_PACKED, right, 0, in, 8, MPI_INT, left, 0, WORLD, IGNORE);
}

static void insignificant_arguments(void) {
  const int counts[] = {1, 2, 3, 4};
  const int places[] = {0, 8, 16, 24};
  if (rank == 0) {
    MPI_Gatherv(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, 0, WORLD);
    MPI_Scatter(out, 2, MPI_INT, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, 0, WORLD);
  } else {
    MPI_Gatherv(out, rank + 1, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 0, WORLD);
    MPI_Scatter(NULL, -1, MPI_DATATYPE_NULL, in, 2, MPI_INT, 0, WORLD);
  }
  MPI_Allgatherv(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, WORLD);
  MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, WORLD);
  MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
}

static void requests(void) {
  MPI_Request pending[4];
  int index = 0;
  MPI_Irecv(in, 1, MPI_INT, left, 9, WORLD, &pending[0]);
  MPI_Cancel(&pending[0]);
  MPI_Wait(&pending[0], IGNORE);
  MPI_Barrier(WORLD);
  /* Small sends share one request handle. */
  MPI_Isend(out, 1, MPI_INT, right, 8, WORLD, &pending[0]);
  MPI_Isend(out, 2, MPI_INT, right, 9, WORLD, &pending[1]);
  MPI_Irecv(in + 8, 2, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, &pending[2]);
  MPI_Irecv(in, 1, MPI_INT, left, MPI_ANY_TAG, WORLD, &pending[3]);
  for (int turn = 0; turn < 4; ++turn) MPI_Waitany(4, pending, &index, IGNORE);

  MPI_Send_init(out, 3, MPI_INT, right, 1, WORLD, &pending[0]);
  MPI_Recv_init(in, 3, MPI_INT, left, 1, WORLD, &pending[1]);
  for (int turn = 0; turn < 3; ++turn) {
    MPI_Startall(2, pending);
    MPI_Waitall(2, pending, MPI_STATUSES_IGNORE);
  }
  MPI_Request_free(&pending[0]);
  MPI_Request_free(&pending[1]);

  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Isend(out, 5, MPI_INT, right, 2, WORLD, &pending[0]);
  MPI_Request_free(&pending[0]);
  MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, IGNORE);
  for (int is_found = 0; !is_found;) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &is_found, &message, IGNORE);
  MPI_Mrecv(in, 5, MPI_INT, &message, IGNORE);
}

static void communicators(void) {
  MPI_Comm copy, half, across, merged, later;
  MPI_Request pending[2];
  MPI_Comm_dup(WORLD, &copy);
  MPI_Ibarrier(rank % 2 ? copy : WORLD, &pending[0]);
  MPI_Ibarrier(rank % 2 ? WORLD : copy, &pending[1]);
  MPI_Waitall(2, pending, MPI_STATUSES_IGNORE);
  MPI_Comm_idup(copy, &later, &pending[0]);
  MPI_Wait(&pending[0], IGNORE);
  MPI_Allreduce(out, in, 2, MPI_INT, MPI_SUM, later);

  const int is_first = rank == 0;
  MPI_Comm_split(WORLD, is_first, -rank, &half);
  MPI_Allreduce(out, in, 1 + is_first, MPI_INT, MPI_MAX, half);
  MPI_Intercomm_create(half, 0, WORLD, is_first ? 3 : 0, 7, &across);
  MPI_Bcast(in, 3, MPI_INT, is_first ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, across);
  MPI_Allgather(out, is_first ? 2 : 5, MPI_INT, in, is_first ? 5 : 2, MPI_INT, across);
  if (is_first) MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, across, IGNORE);
  if (rank == 1) MPI_Ssend(out, 1, MPI_INT, 0, 0, across);
  MPI_Intercomm_merge(across, is_first, &merged);
  MPI_Barrier(merged);
  MPI_Comm_free(&copy);
  MPI_Comm_free(&across);
}

static void graphs(void) {
  MPI_Comm ring = MPI_COMM_NULL;
  const int weight = 1;
  MPI_Dist_graph_create_adjacent(WORLD, 1, &left, &weight, 1, &right, &weight, MPI_INFO_NULL, 0, &ring);
  const int sent = 1 + rank;
  const int expected = 1 + left;
  const int place = 0;
  MPI_Neighbor_alltoallv(out, &sent, &place, MPI_INT, in, &expected, &place, MPI_INT, ring);
  const int ends[] = {1, 2, 3, 4};
  const int partners[] = {1, 0, 3, 2};
  MPI_Graph_create(WORLD, 4, ends, partners, 0, &ring);
  MPI_Neighbor_allgather(out, 2, MPI_INT, in, 2, MPI_INT, ring);
  MPI_Group all, some;
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 2, partners, &some);
  if (rank < 2) MPI_Comm_create_group(WORLD, some, 4, &ring);
  if (rank < 2) MPI_Bcast(in, 2, MPI_INT, 0, ring);
}

static void* send_late(void* unused) {
  usleep(1800 * 1000);
  MPI_Send(out, 1, MPI_INT, right, 3, WORLD);
  return unused;
}

/* For a while every main thread waits in a ring, for a thread that has never communicated. */
static void helper_thread(void) {
  pthread_t helper = 0;
  pthread_create(&helper, NULL, send_late, NULL);
  MPI_Recv(in, 1, MPI_INT, left, 3, WORLD, IGNORE);
  pthread_join(helper, NULL);
}

static void child_process(void) {
  const pid_t child = fork();
  if (child == 0) _exit(9);
  waitpid(child, NULL, 0);
}

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  right = (rank + 1) % 4;
  left = (rank + 3) % 4;
  for (int index = 0; index < 64; ++index) out[index] = 100 * rank + index;
  void (*const parts[])(void) = {equal_signatures, insignificant_arguments, requests,     communicators,
                                 graphs,           child_process,           helper_thread};
  for (size_t index = 0; index < sizeof parts / sizeof *parts; ++index) {
    parts[index]();
    tally();
    MPI_Barrier(WORLD);
  }
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_LONG, MPI_SUM, WORLD);
  if (rank == 0) printf("total %ld\n", total);
  return MPI_Finalize();
}
