#include "platform/threads.hpp"

#include <pthread.h>

#include "platform/internal/stack.hpp"

namespace falconet::platform {

StackBounds stack_bounds() {
  const size_t size = pthread_get_stacksize_np(pthread_self());
  return {reinterpret_cast<uintptr_t>(pthread_get_stackaddr_np(pthread_self())) - size, size};
}

void set_current_thread_name(const char* name) { pthread_setname_np(name); }

void keep_to_fast_cores(std::span<const int> /*cores*/) {
  pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0);
}

}  // namespace falconet::platform
