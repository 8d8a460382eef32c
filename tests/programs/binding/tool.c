// Another tool in LD_PRELOAD. It wraps one function by its name, and one by a hook on dlsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void* real_dlsym(void* handle, const char* name) {
  void* (*function)(void*, const char*) = (void* (*)(void*, const char*))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void* volatile found = function(handle, name);
  return found;
}

int ncclGroupEnd(void) {
  puts("the tool saw ncclGroupEnd");
  return ((int (*)(void))real_dlsym(RTLD_NEXT, "ncclGroupEnd"))();
}

static int start_group(void) {
  puts("the tool saw ncclGroupStart");
  return ((int (*)(void))real_dlsym(RTLD_NEXT, "ncclGroupStart"))();
}

void* dlsym(void* handle, const char* name) {
  return strcmp(name, "ncclGroupStart") == 0 ? (void*)start_group : real_dlsym(handle, name);
}
