// Gives the command mimalloc's heap. The calls of a large run die in another order than they were made in, and glibc's
// free lists then lead through memory that no cache holds, so that each call costs more the more ranks there are.
#include <mimalloc.h>

#include <new>

// mimalloc's own operator would abort where it should throw.
void* operator new(std::size_t bytes) {
  if (void* block = mi_malloc(bytes)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { mi_free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { mi_free(block); }
