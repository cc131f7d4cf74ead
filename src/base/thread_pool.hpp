#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "platform/float_mode.hpp"

namespace falconet {

/// The calling thread and the workers that it borrows from the process's one pool.
///
/// A team borrows only cores that no other team is using, so sessions that run side by side don't
/// oversubscribe the machine. Workers spin briefly between jobs and then sleep. A team works in a
/// forked child. One thread at a time may use it.
class ThreadTeam {
 public:
  explicit ThreadTeam(int threads);
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam();

  /// The threads that were asked for, or fewer if the system refused to start some.
  int size() const;

  /// Lasts for one run. It counts the caller's core as busy, and sets how the caller and the
  /// workers treat denormals. The caller's floating-point mode is restored at the end.
  class RunScope {
   public:
    explicit RunScope(ThreadTeam& team, Denormals denormals = Denormals::flush);
    RunScope(const RunScope&) = delete;
    RunScope& operator=(const RunScope&) = delete;
    ~RunScope();

   private:
    ThreadTeam& team_;
    FloatMode mode_;
  };

  /// Within a RunScope, calls `job(task, thread)` for each task in [0, tasks), with `thread` below
  /// the team's size. Each thread starts on its own range of tasks, the same from job to job
  /// so that its cache stays warm, and then steals from the others. A job of one task runs on the
  /// caller, and only such a job may throw. A team of one thread makes no system call, and no team
  /// allocates once its workers exist.
  ///
  /// `upcoming` is memory that a later job will divide evenly among the threads. One that has run
  /// out of tasks prefetches the start of its part, so that memory stays busy between jobs.
  template <class Job>
  void for_each(std::int64_t tasks, const Job& job, std::span<const std::byte> upcoming = {}) {
    if (tasks == 1) return job(0, 0);
    distribute(tasks, upcoming, &job, [](const void* erased, std::int64_t task, int thread) {
      (*static_cast<const Job*>(erased))(task, thread);
    });
  }

  struct State;

 private:
  using Invoke = void (*)(const void* job, std::int64_t task, int thread);
  void distribute(std::int64_t tasks, std::span<const std::byte> upcoming, const void* job,
                  Invoke invoke);

  std::unique_ptr<State> state_;
};

}  // namespace falconet
