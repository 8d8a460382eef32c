/* Usage: unusual NAME, on three ranks. Each scenario finishes, although it looks like a fault from some angle. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, in, out;

// The tests shorten the settling time to a fifth of this.
static void dawdle(void) { usleep(500000); }

// Both sends get one handle, and the wait on the first must not be taken for a wait on the second.
static void shared_handle(void) {
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  if (rank == 0) MPI_Isend(&out, 1, MPI_INT, 2, 0, WORLD, &requests[0]);
  if (rank == 0) MPI_Isend(&out, 1, MPI_INT, 1, 0, WORLD, &requests[1]);
  if (rank == 2) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
  MPI_Wait(&requests[0], IGNORE);
  MPI_Barrier(WORLD);
  if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
  MPI_Wait(&requests[1], IGNORE);
}

static void buffered_beside_slow_receive(void) {
  if (rank == 0) MPI_Sendrecv(&out, 1, MPI_INT, 1, 0, &in, 1, MPI_INT, 2, 0, WORLD, IGNORE);
  if (rank == 2) dawdle(), MPI_Send(&out, 1, MPI_INT, 0, 0, WORLD);
  MPI_Barrier(WORLD);
  if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

// Rank 2 has posted its receive, but takes the data only when it calls MPI again.
static void buffered_beside_slow_transfer(void) {
  enum { MANY = 1 << 20 };
  static int data[MANY];
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  if (rank == 2) MPI_Irecv(data, MANY, MPI_INT, 0, 0, WORLD, &requests[0]), dawdle(), dawdle();
  if (rank == 0) {
    dawdle();
    MPI_Isend(&out, 1, MPI_INT, 1, 0, WORLD, &requests[0]);
    MPI_Isend(data, MANY, MPI_INT, 2, 0, WORLD, &requests[1]);
  }
  MPI_Status statuses[2];
  MPI_Waitall(2, requests, statuses);
  MPI_Barrier(WORLD);
  if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

static void late_cancel(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 1) MPI_Send(&out, 1, MPI_INT, 0, 0, WORLD);
  if (rank != 0) return;
  MPI_Irecv(&in, 1, MPI_INT, 1, 0, WORLD, &request);
  for (int is_complete = 0; !is_complete;) MPI_Request_get_status(request, &is_complete, IGNORE);
  MPI_Cancel(&request);
  MPI_Request_free(&request);
}

static int release_worker(MPI_Comm communicator, int key, void* value, void* state) {
  (void)key, (void)value, (void)state;
  dawdle();
  return MPI_Send(&out, 1, MPI_INT, 1, 0, communicator == MPI_COMM_SELF ? WORLD : communicator);
}

static void clean_up_on(MPI_Comm communicator) {
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release_worker, &key, NULL);
  MPI_Comm_set_attr(communicator, key, NULL);
}

static void callback_in_finalize(void) {
  if (rank == 0) clean_up_on(MPI_COMM_SELF);
  if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

static void callback_in_free(void) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(WORLD, &copy);
  if (rank == 0) clean_up_on(copy);
  if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, copy, IGNORE);
  MPI_Comm_free(&copy);
}

static void tell_of_error(MPI_Comm* communicator, int* code, ...) { MPI_Send(code, 1, MPI_INT, 1, 0, *communicator); }

static void error_handler_that_sends(void) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(tell_of_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  if (rank == 0) MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_OP_NULL, WORLD);
  if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
  MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, WORLD);
}

static void refusals(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (rank == 0) MPI_Bcast(&in, 1, MPI_INT, 7, WORLD);
  MPI_Bcast(&in, 1, MPI_INT, 1, WORLD);
  if (rank == 0) MPI_Sendrecv(&out, -1, MPI_INT, 1, 0, &in, 1, MPI_INT, 2, 0, WORLD, IGNORE);
  MPI_Sendrecv(&out, 1, MPI_INT, (rank + 1) % 3, 0, &in, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, IGNORE);
}

static void synonyms(void) {
  long value = 0;
  MPI_Bcast(&value, 1, rank == 2 ? MPI_LONG_LONG : MPI_LONG, 0, WORLD);
}

static void isolated_rank(void) {
  const int other = 1 - rank % 2;
  const int degree = rank < 2;
  const int weight = 1;
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(WORLD, degree, &other, &weight, degree, &other, &weight, MPI_INFO_NULL, 0, &graph);
  if (rank == 1) dawdle();
  if (degree != 0) MPI_Neighbor_alltoall(&out, 1, MPI_INT, &in, 1, MPI_INT, graph);
  MPI_Barrier(graph);
}

static void shows_variable(void) { printf("%s\n", getenv("FORWARDED")); }

#define SCENARIO(name) \
  { #name, name }
static const struct {
  const char* name;
  void (*run)(void);
} scenarios[] = {
    SCENARIO(shared_handle),
    SCENARIO(buffered_beside_slow_receive),
    SCENARIO(buffered_beside_slow_transfer),
    SCENARIO(late_cancel),
    SCENARIO(callback_in_finalize),
    SCENARIO(callback_in_free),
    SCENARIO(error_handler_that_sends),
    SCENARIO(refusals),
    SCENARIO(synonyms),
    SCENARIO(isolated_rank),
    SCENARIO(shows_variable),
};

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; ++index) {
    if (strcmp(argv[1], scenarios[index].name) != 0) continue;
    scenarios[index].run();
    return MPI_Finalize();
  }
  return 1;
}
