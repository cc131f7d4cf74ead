#include "runtime/fork_safe_mutex.hpp"

#include <set>

#include "platform/process.hpp"

namespace falconet {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<std::mutex*> members;
};

Registry& registry();

void lock_all() {
  registry().mutex.lock();
  for (std::mutex* member : registry().members) member->lock();
}

void unlock_all() {
  for (std::mutex* member : registry().members) member->unlock();
  registry().mutex.unlock();
}

Registry& registry() {
  // Never destroyed, since a static Session may outlive it.
  static Registry* const instance = [] {
    platform::add_fork_handlers({lock_all, unlock_all, unlock_all});
    return new Registry;
  }();
  return *instance;
}

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(registry().mutex);
  registry().members.insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(registry().mutex);
  registry().members.erase(this);
}

}  // namespace falconet
