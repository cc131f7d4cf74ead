// Replaces the C library's allocation functions, for the whole test program, with ones that count.

#include "runtime/allocations.hpp"

#include <atomic>
#include <cerrno>
#include <cstdlib>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define FALCONET_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define FALCONET_SANITIZED
#endif
#endif

namespace {

std::atomic<int> allocations{0};

}  // namespace

#ifndef FALCONET_SANITIZED
// NOLINTBEGIN: glibc chose these names.
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  ++allocations;
  return __libc_calloc(count, size);
}

void* realloc(void* block, size_t size) noexcept {
  ++allocations;
  return __libc_realloc(block, size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  *block = aligned_alloc(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}
}
#pragma GCC visibility pop
// NOLINTEND
#endif

namespace falconet::testing {

bool can_count_allocations() {
#ifdef FALCONET_SANITIZED
  return false;
#else
  return true;
#endif
}

int allocations_in(const std::function<void()>& action) {
  const int before = allocations;
  action();
  return allocations - before;
}

}  // namespace falconet::testing
