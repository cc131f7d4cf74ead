#include "platform/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "platform/internal/environment.hpp"
#include "platform/posix/variant.hpp"

namespace falconet::platform {

const char path_list_separator = ':';

int process_id() { return getpid(); }

void add_fork_handlers(const ForkHandlers& handlers) {
  pthread_atfork(handlers.before, handlers.after_in_parent, handlers.after_in_child);
}

const char* environment_variable(const char* name) { return std::getenv(name); }

const char* trusted_environment_variable(const char* name) {
  return has_raised_privileges() ? nullptr : environment_variable(name);
}

}  // namespace falconet::platform
