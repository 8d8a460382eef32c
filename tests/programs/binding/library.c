// For tests of the dynamic linker's choices: a library with a few of NCCL's and NVSHMEM's names, which says who it is.
#include <stdio.h>
#include <unistd.h>

#ifndef NAME
#define NAME "a library"
#endif

int ncclGroupStart(void) { return puts("ncclGroupStart of " NAME) < 0; }
int ncclGroupEnd(void) { return puts("ncclGroupEnd of " NAME) < 0; }
void* nvshmem_malloc(size_t bytes) { return printf("nvshmem_malloc(%zu)\n", bytes) < 0 ? stdout : NULL; }
void wait_for_the_link(void) { pause(); }
