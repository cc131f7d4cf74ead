#include "platform/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace falconet::platform {

int process_id() { return getpid(); }

void add_fork_handlers(const ForkHandlers& handlers) {
  pthread_atfork(handlers.before, handlers.after_in_parent, handlers.after_in_child);
}

const char* environment_variable(const char* name) { return std::getenv(name); }

const char* trusted_environment_variable(const char* name) { return secure_getenv(name); }

std::filesystem::path user_cache_folder() {
  const char* caches = trusted_environment_variable("XDG_CACHE_HOME");
  if (caches != nullptr && caches[0] == '/') return caches;
  const char* home = trusted_environment_variable("HOME");
  if (home != nullptr && home[0] == '/') return std::filesystem::path(home) / ".cache";
  return {};
}

}  // namespace falconet::platform
