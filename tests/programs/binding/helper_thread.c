// Starts a thread that sleeps in another library, as NCCL's network code does in a vendor's.
#include <pthread.h>
#include <stddef.h>

void wait_for_the_link(void);

static void* watch(void* nothing) {
  wait_for_the_link();
  return nothing;
}

__attribute__((constructor)) static void start(void) {
  pthread_t thread = 0;
  pthread_create(&thread, NULL, watch, NULL);
}
