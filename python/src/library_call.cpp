#include <memory>
#include <mutex>
#include <shared_mutex>

#include "bindings.hpp"

namespace falconet::python {
namespace {

struct Locks {
  /// Calls share it, and a fork holds it alone.
  std::shared_mutex calls;
  /// Stops new calls while a fork waits, which they could otherwise make it do for ever.
  std::mutex gate;
};

Locks locks;
/// A log handler runs within a call, and may itself call the library or fork.
thread_local int depth = 0;

void before_fork() {
  if (depth > 0) return;
  const nb::gil_scoped_release released;
  locks.gate.lock();
  locks.calls.lock();
}

void after_fork_in_parent() {
  if (depth > 0) return;
  locks.calls.unlock();
  locks.gate.unlock();
}

void after_fork_in_child() {
  std::construct_at(&locks);
  if (depth > 0) locks.calls.lock_shared();
}

}  // namespace

LibraryCall::LibraryCall() {
  if (depth++ > 0) return;
  const std::lock_guard passing(locks.gate);
  locks.calls.lock_shared();
}

LibraryCall::~LibraryCall() {
  if (--depth == 0) locks.calls.unlock_shared();
}

void LibraryCall::watch_forks() {
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(before_fork),
      nb::arg("after_in_parent") = nb::cpp_function(after_fork_in_parent),
      nb::arg("after_in_child") = nb::cpp_function(after_fork_in_child));
}

}  // namespace falconet::python
