#include "platform/threads.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/internal/stack.hpp"

namespace falconet::platform {

StackBounds stack_bounds() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  const StackBounds bounds{reinterpret_cast<uintptr_t>(lowest), size};
#if !defined(__GLIBC__)
  // For the main thread, musl reports only as much of the stack as has been mapped so far.
  if (rlimit limit{}; syscall(SYS_gettid) == getpid() && getrlimit(RLIMIT_STACK, &limit) == 0) {
    const uintptr_t top = bounds.lowest + size;
    if (limit.rlim_cur > top) return {};
    return {top - static_cast<size_t>(limit.rlim_cur), static_cast<size_t>(limit.rlim_cur)};
  }
#endif
  return bounds;
}

void set_current_thread_name(const char* name) { pthread_setname_np(pthread_self(), name); }

void keep_to_fast_cores(std::span<const int> cores) {
  cpu_set_t mask{};
  for (const int core : cores) CPU_SET(core, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace falconet::platform
