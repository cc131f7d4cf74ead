#include "platform/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <memory>
#include <utility>

namespace falconet::platform {

bool start_thread(std::function<void()> task) {
  using Task = std::function<void()>;
  const auto run = [](void* owned) -> void* {
    (*std::unique_ptr<Task>(static_cast<Task*>(owned)))();
    return nullptr;
  };
  auto* owned = new Task(std::move(task));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t usual_stack = 0;
  pthread_attr_getstacksize(&attributes, &usual_stack);
  pthread_attr_setstacksize(&attributes, std::max(usual_stack, least_thread_stack));
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const bool has_started = pthread_create(&thread, &attributes, run, owned) == 0;
  pthread_attr_destroy(&attributes);
  if (!has_started) delete owned;
  return has_started;
}

}  // namespace falconet::platform
