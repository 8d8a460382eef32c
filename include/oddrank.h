/* Names the parts and the steps of a C or C++ program, so that oddrank shows them as it does a model's modules.
 *
 *   oddrank_step(n);                 the process is now in step n
 *   oddrank_begin("halo");           regions nest, and belong to the calling thread
 *   oddrank_end();
 *   oddrank::Region region("halo");  the same in C++
 *
 * There is nothing to link, except -ldl before glibc 2.34. Outside `oddrank run` the calls do nothing. */
#ifndef ODDRANK_H
#define ODDRANK_H

#include <dlfcn.h>
#include <string.h>

typedef void (*oddrank_hook)(int what, const char* name, unsigned step);

static inline void oddrank_call(int what, const char* name, unsigned step) {
  static char absent;
  static void* known;
  void* found = __atomic_load_n(&known, __ATOMIC_RELAXED);
  oddrank_hook hook;
  if (!found) {
    found = dlsym(0, "oddrank_mark");
    if (!found) {
      found = &absent;
      dlerror();
    }
    __atomic_store_n(&known, found, __ATOMIC_RELAXED);
  }
  if (found == &absent) return;
  memcpy(&hook, &found, sizeof hook); /* NOLINT: ISO C has no cast for this. */
  hook(what, name, step);
}

static inline void oddrank_begin(const char* name) { oddrank_call(0, name, 0); }
static inline void oddrank_end(void) { oddrank_call(1, 0, 0); }
static inline void oddrank_step(unsigned step) { oddrank_call(2, 0, step); }

#ifdef __cplusplus
namespace oddrank {

class Region {
 public:
  explicit Region(const char* name) { oddrank_begin(name); }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { oddrank_end(); }
};

}  // namespace oddrank
#endif

#endif
