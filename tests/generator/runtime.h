// What a generated MPI program uses. runtime.c has `main`, and sources.py writes the programs.
#pragma once

#include <mpi.h>

enum { SLOTS = 128, MOST_INTS = 4 * 20000, GROUPS = 5 };
enum Completion { WAIT, WAIT_ALL, WAIT_ANY, WAIT_SOME, TEST, TEST_ALL, TEST_ANY, TEST_SOME };

typedef void (*Program)(void);
extern Program programs[];

extern int rank;
extern MPI_Comm groups[GROUPS];
extern MPI_Request requests[SLOTS];
extern int in[SLOTS][MOST_INTS], out[MOST_INTS];

void complete(enum Completion how, int count, const int* slots);
void probe(int slot, int source, int tag, MPI_Comm group);
void poll_probe(int slot, int source, int tag, MPI_Comm group);
void matched_probe(int slot, int source, int tag, MPI_Comm group);
void shift(int slot, int count, MPI_Comm group);
void cancel(int slot, int count, MPI_Comm group);
void send_to_nobody(int slot, int count, MPI_Comm group);
void refused(int slot, int count, MPI_Comm group);
void send_from_thread(int peer, int tag);
void send_from_timer(int peer, int tag);
void dawdle(void);
