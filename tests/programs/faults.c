/* Usage: faults NAME [--fixed], on three ranks. Each scenario has one fault, and a healthy twin.
 * A comment with the scenario's name marks the lines that a report may point to. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank;
static int is_faulty;
static int in[64], out[64];

static int odd(int culprit) { return is_faulty && rank == culprit; }

static void other_collective(void) {
  if (odd(2)) {
    MPI_Barrier(WORLD);  // @other_collective
  } else {
    MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, WORLD);
  }
}

static void blocking_with_immediate(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (odd(0)) {
    MPI_Barrier(WORLD);  // @blocking_with_immediate
  } else {
    MPI_Ibarrier(WORLD, &request);
  }
  MPI_Wait(&request, IGNORE);
}

static void count(void) { MPI_Bcast(in, odd(1) ? 2 : 4, MPI_INT, 0, WORLD); /* @count */ }

static void datatype(void) { MPI_Allreduce(in, out, 4, odd(1) ? MPI_FLOAT : MPI_INT, MPI_SUM, WORLD); /* @datatype */ }

static void operation(void) { MPI_Reduce(in, out, 4, MPI_INT, odd(2) ? MPI_MAX : MPI_SUM, 0, WORLD); /* @operation */ }

static void root(void) { MPI_Bcast(in, 1, MPI_INT, odd(2) ? 1 : 0, WORLD); /* @root */ }

static void splits(void) {
  const int ones[] = {1, 1, 1};
  const int expected[] = {odd(1) ? 2 : 1, 1, 1};
  const int places[] = {0, 8, 16};
  MPI_Alltoallv(in, ones, places, MPI_INT, out, expected, places, MPI_INT, WORLD);  // @splits
}

static void skipped_reduce(void) {
  if (!odd(0)) MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, 0, WORLD);  // @skipped_reduce
}

static void in_subgroup(void) {
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  MPI_Allreduce(in, out, 1, MPI_INT, odd(0) ? MPI_MIN : MPI_SUM, reversed);  // @in_subgroup
  MPI_Comm_free(&reversed);
}

static void creation_order(void) {
  MPI_Comm made[2];
  if (odd(1)) MPI_Comm_split(WORLD, 0, 0, &made[1]);  // @creation_order
  MPI_Comm_dup(WORLD, &made[0]);
  if (!odd(1)) MPI_Comm_split(WORLD, 0, 0, &made[1]);
}

static void crossed_communicators(void) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(WORLD, &copy);
  MPI_Barrier(odd(0) ? copy : WORLD);  // @crossed_communicators
  MPI_Barrier(odd(0) ? WORLD : copy);
}

static void wait_cycle(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
  if (is_faulty) MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);  // @wait_cycle
  MPI_Send(out, 1, MPI_INT, (rank + 1) % 3, 0, WORLD);
  MPI_Wait(&request, IGNORE);
}

static void truncation(void) {
  if (rank == 0) MPI_Send(out, 8, MPI_INT, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(in, is_faulty ? 4 : 16, MPI_INT, 0, 0, WORLD, IGNORE);  // @truncation
}

static void message_type(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Isend(out, 4, MPI_INT, 1, 5, WORLD, &request);
  if (rank == 1)
    MPI_Irecv(in, 4, is_faulty ? MPI_FLOAT : MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);  // @message_type
  for (int is_done = 0; !is_done;) MPI_Test(&request, &is_done, IGNORE);
}

static void tag(void) {
  if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 1, WORLD);
  if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, is_faulty ? 2 : 1, WORLD, IGNORE);  // @tag
}

static void unreceived(void) {
  if (rank == 0) MPI_Send(out, 1, MPI_INT, 2, 0, WORLD);  // @unreceived
  if (rank == 2 && !is_faulty) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

static void buffered_cycle(void) {
  if (is_faulty || rank != 0) MPI_Send(out, 1, MPI_INT, (rank + 1) % 3, 0, WORLD);  // @buffered_cycle
  MPI_Recv(in, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, IGNORE);
  if (!is_faulty && rank == 0) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
}

static void struct_order(void) {
  const int lengths[] = {2, 1};
  const MPI_Aint places[] = {0, 8};
  const MPI_Datatype parts[] = {odd(2) ? MPI_FLOAT : MPI_INT, MPI_DOUBLE};
  MPI_Datatype record, records;
  MPI_Type_create_struct(2, lengths, places, parts, &record);
  MPI_Type_contiguous(rank == 0 ? 2 : 1, record, &records);
  MPI_Type_commit(&records);
  MPI_Bcast(in, rank == 0 ? 2 : 4, records, 0, WORLD);  // @struct_order
}

static void within_one_call(void) {
  MPI_Allgather(out, 2, is_faulty ? MPI_FLOAT : MPI_INT, in, 2, MPI_INT, WORLD); /* @within_one_call */
}

static void matched_probe(void) {
  MPI_Message message = MPI_MESSAGE_NULL;
  if (rank == 0) MPI_Send(out, 4, MPI_INT, 1, 0, WORLD);
  if (rank != 1) return;
  MPI_Mprobe(MPI_ANY_SOURCE, 0, WORLD, &message, IGNORE);
  MPI_Mrecv(in, 4, is_faulty ? MPI_FLOAT : MPI_INT, &message, IGNORE);  // @matched_probe
}

static void neighbors(void) {
  const int size = 3;
  const int is_periodic = 0;
  MPI_Comm line = MPI_COMM_NULL;
  MPI_Cart_create(WORLD, 1, &size, &is_periodic, 0, &line);
  MPI_Neighbor_allgather(out, 2, odd(1) ? MPI_FLOAT : MPI_INT, in, 2, MPI_INT, line);  // @neighbors
}

static void fence(void) {
  MPI_Win window = MPI_WIN_NULL;
  void* memory = NULL;
  MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &memory, &window);
  MPI_Win_fence(0, window);
  if (!odd(2)) MPI_Win_fence(0, window);  // @fence
  MPI_Win_free(&window);
}

static void file(void) {
  MPI_File output = MPI_FILE_NULL;
  MPI_File_open(WORLD, "output", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &output);
  if (!odd(0)) MPI_File_write_at_all(output, (MPI_Offset)rank * 16, out, 4, MPI_INT, IGNORE);  // @file
  MPI_File_close(&output);
}

static void polls(void) {
  for (int has_arrived = !is_faulty; !has_arrived;)
    MPI_Iprobe((rank + 1) % 3, 0, WORLD, &has_arrived, IGNORE);  // @polls
}

static void* exchange(void* unused) {
  if (odd(rank)) MPI_Recv(in, 1, MPI_INT, (rank + 1) % 3, 0, WORLD, IGNORE);  // @threads
  return unused;
}

static void threads(void) {
  pthread_t worker = 0;
  pthread_create(&worker, NULL, exchange, NULL);
  pthread_join(worker, NULL);
}

static void crash(void) {
  volatile int* volatile nowhere = NULL;
  if (odd(1)) *nowhere = 1;  // @crash
}

// The fault may hit the function's first instruction or its call, so both are on one line.
// clang-format off
static int recurse(int depth) { return depth < 0 ? 0 : recurse(depth + 1) + in[depth % 64]; }  // @overflow @thread_overflow
// clang-format on

static void overflow(void) { out[0] = recurse(odd(1) ? 0 : -1); }

static void killed(void) {
  MPI_Barrier(WORLD);  // @killed
  if (odd(2)) raise(SIGKILL);
}

static void aborts(void) {
  if (odd(2)) MPI_Abort(WORLD, 5);  // @aborts
}

static void leaves(void) {
  if (odd(1)) exit(0);  // @leaves
}

static void spins(void) {
  printf("rank %d is under way\n", rank);
  fflush(stdout);
  for (volatile int is_stuck = odd(1); is_stuck;) continue;  // @spins
}

static void* recurse_in_thread(void* unused) {
  overflow();
  return unused;
}

static void thread_overflow(void) {
  pthread_t worker = 0;
  pthread_create(&worker, NULL, recurse_in_thread, NULL);
  pthread_join(worker, NULL);
}

static void bad_destination(void) {
  const int next = is_faulty ? rank + 1 : (rank + 1) % 3;
  MPI_Sendrecv(out, 1, MPI_INT, next, 0, in, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, IGNORE);  // @bad_destination
}

static void grid(void) {
  const int dims[] = {odd(1) ? 1 : 3, odd(1) ? 3 : 1};
  const int periods[] = {0, 0};
  MPI_Comm cartesian = MPI_COMM_NULL;
  MPI_Cart_create(WORLD, 2, dims, periods, 0, &cartesian);  // @grid
}

static void bridge(void) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(WORLD, rank == 0, 0, &half);
  if (!odd(0)) MPI_Intercomm_create(half, 0, WORLD, rank == 0 ? 1 : 0, 5, &inter);  // @bridge
}

static void detach(void) {
  static char pool[1 << 21], data[1 << 20];
  void* where = NULL;
  int size = 0;
  MPI_Buffer_attach(pool, sizeof pool);
  MPI_Bsend(data, sizeof data, MPI_CHAR, (rank + 1) % 3, 0, WORLD);
  if (is_faulty) MPI_Buffer_detach(&where, &size);  // @detach
  MPI_Recv(data, sizeof data, MPI_CHAR, (rank + 2) % 3, 0, WORLD, IGNORE);
  if (!is_faulty) MPI_Buffer_detach(&where, &size);
}

/* The wildcard takes the message of `first`. The file orders the senders without a message. */
static void race(int first) {
  if (rank == 0) {
    MPI_Recv(in, 1, MPI_INT, is_faulty ? MPI_ANY_SOURCE : 2, 0, WORLD, IGNORE);  // @stolen @lucky
    fclose(fopen("first-is-in", "w"));
    MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    return;
  }
  while (is_faulty && rank != first && access("first-is-in", F_OK) != 0) usleep(1000);
  MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
}

static void stolen(void) { race(1); }

static void lucky(void) { race(2); }

static void unwaited(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 1) MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
  if (rank == 0) MPI_Irecv(in, 1, MPI_INT, 1, 0, WORLD, &request);  // @unwaited
  if (!is_faulty) MPI_Wait(&request, IGNORE);
}

/* Small sends complete at once, and share one handle. */
static void one_lost_send(void) {
  MPI_Request lost = MPI_REQUEST_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Isend(out, 1, MPI_INT, 1, 0, WORLD, &lost);  // @one_lost_send
  for (int turn = 0; turn <= 300; ++turn) {
    if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    if (rank == 0 && turn != 0) MPI_Isend(out, 1, MPI_INT, 1, 0, WORLD, &request);
    MPI_Wait(&request, IGNORE);
  }
  if (!is_faulty) MPI_Wait(&lost, IGNORE);
}

/* Those that end in a barrier would otherwise let the healthy ranks finish. */
#define SCENARIO(name, ends_in_barrier) \
  { #name, name, ends_in_barrier }
static const struct {
  const char* name;
  void (*run)(void);
  int ends_in_barrier;
} scenarios[] = {
    SCENARIO(other_collective, 0),
    SCENARIO(blocking_with_immediate, 0),
    SCENARIO(count, 0),
    SCENARIO(datatype, 0),
    SCENARIO(operation, 0),
    SCENARIO(root, 0),
    SCENARIO(splits, 0),
    SCENARIO(skipped_reduce, 0),
    SCENARIO(in_subgroup, 0),
    SCENARIO(creation_order, 0),
    SCENARIO(crossed_communicators, 0),
    SCENARIO(wait_cycle, 0),
    SCENARIO(truncation, 1),
    SCENARIO(message_type, 0),
    SCENARIO(tag, 0),
    SCENARIO(unreceived, 0),
    SCENARIO(threads, 0),
    SCENARIO(buffered_cycle, 0),
    SCENARIO(struct_order, 0),
    SCENARIO(within_one_call, 0),
    SCENARIO(matched_probe, 0),
    SCENARIO(neighbors, 0),
    SCENARIO(fence, 0),
    SCENARIO(file, 0),
    SCENARIO(polls, 0),
    SCENARIO(crash, 1),
    SCENARIO(overflow, 1),
    SCENARIO(killed, 1),
    SCENARIO(aborts, 1),
    SCENARIO(leaves, 1),
    SCENARIO(spins, 1),
    SCENARIO(thread_overflow, 1),
    SCENARIO(bad_destination, 1),
    SCENARIO(grid, 0),
    SCENARIO(bridge, 0),
    SCENARIO(detach, 0),
    SCENARIO(stolen, 0),
    SCENARIO(lucky, 0),
    SCENARIO(unwaited, 1),
    SCENARIO(one_lost_send, 1),
};

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  is_faulty = argc < 3;
  MPI_Barrier(WORLD);
  for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; ++index) {
    if (strcmp(argv[1], scenarios[index].name) != 0) continue;
    scenarios[index].run();
    if (scenarios[index].ends_in_barrier) MPI_Barrier(WORLD);
    return MPI_Finalize();
  }
  return 1;
}
