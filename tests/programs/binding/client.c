// Reaches NCCL in each way that programs do, and prints what it gets.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int ncclGroupStart(void);
int ncclGroupEnd(void);
__attribute__((weak)) int ncclCommGrow(void);

static int (*volatile stored_address)(void) = ncclGroupEnd;

int main(void) {
  ncclGroupStart();
  stored_address();
  printf("weak reference: %d\n", ncclCommGrow != NULL);
  printf("lookup of what it lacks: %d\n", dlsym(RTLD_DEFAULT, "ncclCommShrink") != NULL);
  int (*start)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "ncclGroupStart");
  start();
  return ncclGroupEnd();
}
