/* Usage: tight_loops steady|shifting. Loops of blocking calls, in each of which one thing changes near the end. With
 * `shifting` the stack's depth keeps changing too, so that no call can be echoed. The log must be the same. */
#include <alloca.h>
#include <mpi.h>
#include <string.h>

/* The writer needs up to two chunks of records to find a loop. */
enum { kTurns = 1500, kChange = kTurns - 3 };

static int rank;
static int shifts;
static int in[8];
static int out[8];
static MPI_Datatype type;
static MPI_Comm comm;

static void reduce(int count) { MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm); }

static void other_count(int changes) { reduce(changes ? 2 : 1); }

static void other_operation(int changes) { MPI_Reduce(in, out, 1, MPI_INT, changes ? MPI_MAX : MPI_SUM, 0, comm); }

static void other_caller(int changes) {
  if (changes) reduce(1);
  if (!changes) reduce(1);
}

static void in_place(int changes) {
  MPI_Gather(changes && rank == 0 ? MPI_IN_PLACE : in, 1, MPI_INT, out, 1, MPI_INT, 0, comm);
}

/* The library gives out the same handle again. */
static void other_type(int changes) {
  if (changes) {
    MPI_Type_free(&type);
    MPI_Type_contiguous(3, MPI_INT, &type);
    MPI_Type_commit(&type);
  }
  MPI_Bcast(in, 1, type, 0, comm);
}

static void other_communicator(int changes) {
  if (changes) {
    MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  }
  MPI_Barrier(comm);
}

static void pass(int sender, int count, int tag) {
  if (rank == sender) MPI_Send(in, count, MPI_INT, 1 - rank, tag, comm);                  // @pass
  if (rank != sender) MPI_Recv(out, 1, MPI_INT, 1 - rank, tag, comm, MPI_STATUS_IGNORE);  // @pass
}

static void other_tag(int changes) {
  pass(0, 1, 0);
  pass(1, 1, changes);
}

static void other_handler(int changes) {
  if (changes) MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  if (changes) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  reduce(1);
}

/* The buffers do not count as a change, but the library refuses these. */
static void refusal(int changes) { MPI_Allreduce(in, changes ? MPI_IN_PLACE : out, 1, MPI_INT, MPI_SUM, comm); }

/* The receiver makes the same call as ever. */
static void truncation(int changes) { pass(0, changes ? 2 : 1, 0); }

static void take_turn(void (*body)(int), int turn) {
  volatile char* room = alloca(shifts ? 16 * (1 + turn % 7) : 16);
  room[0] = 0;
  body(turn == kChange);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  shifts = strcmp(argv[1], "shifting") == 0;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Type_commit(&type);
  void (*const bodies[])(int) = {other_count,        other_operation, other_caller,  in_place, other_type,
                                 other_communicator, other_tag,       other_handler, refusal,  truncation};
  for (size_t body = 0; body < sizeof bodies / sizeof *bodies; ++body) {
    for (int turn = 0; turn < kTurns; ++turn) take_turn(bodies[body], turn);
  }
  return MPI_Finalize();
}
