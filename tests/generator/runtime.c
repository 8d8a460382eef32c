/* Usage: PROGRAM FIRST END single|multiple. Runs the generated programs of those numbers, one after another. */
#include "runtime.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

enum { FOR_THREADS = 3, DELAY_NS = 400000000, BUFFER_BYTES = 16 << 20 };

int rank;
MPI_Comm groups[GROUPS];
MPI_Request requests[SLOTS];
int in[SLOTS][MOST_INTS], out[MOST_INTS];

static int helpers, late_peer, late_tag;
static sem_t helpers_done;

static int complete_some(enum Completion how, int left, int count, MPI_Request* list) {
  int indices[SLOTS];
  int done = 0;
  switch (how) {
    case WAIT: MPI_Wait(&list[left - 1], MPI_STATUS_IGNORE); return 1;
    case WAIT_ALL: MPI_Waitall(count, list, MPI_STATUSES_IGNORE); return count;
    case WAIT_ANY: MPI_Waitany(count, list, indices, MPI_STATUS_IGNORE); return 1;
    case WAIT_SOME: MPI_Waitsome(count, list, &done, indices, MPI_STATUSES_IGNORE); break;
    case TEST: MPI_Test(&list[left - 1], &done, MPI_STATUS_IGNORE); break;
    case TEST_ALL: MPI_Testall(count, list, &done, MPI_STATUSES_IGNORE); return done ? count : 0;
    case TEST_ANY: MPI_Testany(count, list, indices, &done, MPI_STATUS_IGNORE); break;
    case TEST_SOME: MPI_Testsome(count, list, &done, indices, MPI_STATUSES_IGNORE); break;
  }
  return done;
}

void complete(enum Completion how, int count, const int* slots) {
  MPI_Request list[SLOTS];
  for (int index = 0; index < count; ++index) list[index] = requests[slots[index]];
  for (int left = count; left > 0; sched_yield()) left -= complete_some(how, left, count, list);
  // Only persistent requests are still there.
  for (int index = 0; index < count; ++index) {
    if (list[index] != MPI_REQUEST_NULL) MPI_Request_free(&list[index]);
  }
}

void probe(int slot, int source, int tag, MPI_Comm group) {
  MPI_Status status;
  MPI_Probe(source, tag, group, &status);
  MPI_Recv(in[slot], MOST_INTS, MPI_INT, status.MPI_SOURCE, status.MPI_TAG, group, MPI_STATUS_IGNORE);
}

void poll_probe(int slot, int source, int tag, MPI_Comm group) {
  for (int is_there = 0; !is_there; sched_yield()) MPI_Iprobe(source, tag, group, &is_there, MPI_STATUS_IGNORE);
  MPI_Recv(in[slot], MOST_INTS, MPI_INT, source, tag, group, MPI_STATUS_IGNORE);
}

void matched_probe(int slot, int source, int tag, MPI_Comm group) {
  MPI_Message message;
  MPI_Mprobe(source, tag, group, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(in[slot], MOST_INTS, MPI_INT, &message, MPI_STATUS_IGNORE);
}

void shift(int slot, int count, MPI_Comm group) {
  int own = 0;
  int size = 0;
  MPI_Comm_rank(group, &own);
  MPI_Comm_size(group, &size);
  MPI_Sendrecv(out, count, MPI_INT, (own + 1) % size, slot, in[slot], count, MPI_INT, (own + size - 1) % size, slot,
               group, MPI_STATUS_IGNORE);
}

void cancel(int slot, int count, MPI_Comm group) {
  MPI_Irecv(in[slot], count, MPI_INT, 0, slot, group, &requests[slot]);
  MPI_Cancel(&requests[slot]);
  rank % 2 ? MPI_Wait(&requests[slot], MPI_STATUS_IGNORE) : MPI_Request_free(&requests[slot]);
}

void send_to_nobody(int slot, int count, MPI_Comm group) {
  MPI_Isend(out, count, MPI_INT, MPI_PROC_NULL, slot, group, &requests[slot]);
  MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
}

void refused(int slot, int count, MPI_Comm group) {
  MPI_Comm_set_errhandler(group, MPI_ERRORS_RETURN);
  if (rank == slot % 4) MPI_Allreduce(out, in[slot], count, MPI_INT, MPI_OP_NULL, group);
  if (rank == slot % 3) MPI_Send(out, -count, MPI_INT, 0, slot, group);
  MPI_Comm_set_errhandler(group, MPI_ERRORS_ARE_FATAL);
}

void dawdle(void) {
  struct timespec left = {0, DELAY_NS};
  while (nanosleep(&left, &left) != 0) {
  }
}

static void send_late(union sigval unused) {
  (void)unused;
  MPI_Send(out, 1, MPI_INT, late_peer, late_tag, groups[FOR_THREADS]);
  sem_post(&helpers_done);
}

static void* dawdle_and_send(void* unused) {
  dawdle();
  send_late((union sigval){0});
  return unused;
}

void send_from_thread(int peer, int tag) {
  pthread_t thread;
  late_peer = peer, late_tag = tag, ++helpers;
  pthread_create(&thread, NULL, dawdle_and_send, NULL);
  pthread_detach(thread);
}

void send_from_timer(int peer, int tag) {
  timer_t timer;
  late_peer = peer, late_tag = tag, ++helpers;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = send_late},
               &timer);
  timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, DELAY_NS}}, NULL);
}

int main(int argc, char** argv) {
  int level = 0;
  sem_init(&helpers_done, 0, 0);
  MPI_Init_thread(&argc, &argv, argv[3][0] == 'm' ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Buffer_attach(malloc(BUFFER_BYTES), BUFFER_BYTES);
  for (int number = atoi(argv[1]); number < atoi(argv[2]); ++number) {
    for (int group = 0; group < GROUPS; ++group)
      MPI_Comm_split(MPI_COMM_WORLD, group == 2 ? rank % 2 : 0, rank, &groups[group]);
    programs[number]();
    while (helpers > 0) helpers -= sem_wait(&helpers_done) == 0;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int group = 0; group < GROUPS; ++group) MPI_Comm_free(&groups[group]);
  }
  return MPI_Finalize();
}
