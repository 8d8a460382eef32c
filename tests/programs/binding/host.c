// Usage: host MODE MODULE[:MODULE...] ARGUMENT... Opens each module and runs its `main`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  int mode = strstr(argv[1], "lazy") != NULL ? RTLD_LAZY : RTLD_NOW;
  if (strstr(argv[1], "global") != NULL) mode |= RTLD_GLOBAL;
  if (strstr(argv[1], "deep") != NULL) mode |= RTLD_DEEPBIND;
  for (const char* path = strtok(argv[2], ":"); path != NULL; path = strtok(NULL, ":")) {
    void* module = dlopen(path, mode);
    if (module == NULL) return puts(dlerror());
    int (*run)(int, char**) = (int (*)(int, char**))dlsym(module, "main");
    if (run(argc - 2, argv + 2) != 0) return 1;
    if (strstr(argv[1], "close") != NULL) dlclose(module);
  }
}
