#include "platform/threads.hpp"

#include <pthread.h>
#include <sched.h>

namespace falconet::platform {

void set_current_thread_name(const char* name) { pthread_setname_np(pthread_self(), name); }

void keep_to_fast_cores(std::span<const int> cores) {
  cpu_set_t mask{};
  for (const int core : cores) CPU_SET(core, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace falconet::platform
