#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/call_context.hpp"
#include "base/thread_pool.hpp"

namespace falconet {

void for_each_share(int threads, int64_t units,
                    const std::function<void(int64_t begin, int64_t end)>& work) {
  if (threads <= 1 || units <= 1) {
    work(0, units);
    return throw_if_stopped();
  }
  // Several tasks for each thread let the others take over from one that wakes late.
  const int64_t tasks = std::min(units, int64_t{4} * threads);
  const CallContext* const context = CallContext::current();
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  ThreadTeam team(threads);
  const ThreadTeam::RunScope run_scope(team, Denormals::keep);
  team.for_each(tasks, [&](int64_t task, int /*thread*/) {
    const CallContext::WorkerScope worker_scope(context);
    try {
      if (!has_failed && !should_stop()) work(units * task / tasks, units * (task + 1) / tasks);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  throw_if_stopped();
}

}  // namespace falconet
