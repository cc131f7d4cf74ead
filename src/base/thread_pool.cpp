#include "base/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/cores.hpp"
#include "platform/cpu.hpp"
#include "platform/process.hpp"
#include "platform/threads.hpp"

namespace falconet {
namespace {

// Long enough to bridge the small steps of a run and the gap between runs in a loop, since waking
// a worker takes about 50 microseconds. Short enough that an idle session uses no CPU to speak of.
constexpr std::chrono::microseconds spin_time{400};

/// The cache lines that a waiting thread has yet to prefetch.
struct IdlePrefetch {
  static constexpr size_t line = 64;
  /// About what memory delivers in the longest usual wait, and a fraction of an L2 cache.
  static constexpr size_t max_lines = 4096;

  const std::byte* next = nullptr;
  size_t lines = 0;

  /// Passes a moment between two polls.
  void spin() {
    if (lines == 0) return platform::spin_pause();
    for (int i = 0; i < 8 && lines > 0; ++i, --lines, next += line) __builtin_prefetch(next, 0, 2);
  }
};

/// A work-stealing queue of consecutive task numbers. Its owner takes tasks from the front, and
/// other threads steal from the back. Both ends are packed into one atomic word, with the front in
/// the low half.
class TaskQueue {
 public:
  void assign(int64_t begin, int64_t end) {
    range_.store(static_cast<uint64_t>(end << 32 | begin));
  }

  bool is_empty() const { return is_empty(range_.load()); }

  /// Removes a task and returns its number, or returns -1 if none is left.
  int64_t claim(bool from_front) {
    uint64_t range = range_.load(std::memory_order_relaxed);
    while (!is_empty(range)) {
      const uint64_t rest = from_front ? range + 1 : range - (uint64_t{1} << 32);
      if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire)) {
        return static_cast<int64_t>(from_front ? range & UINT32_MAX : rest >> 32);
      }
    }
    return -1;
  }

 private:
  static bool is_empty(uint64_t range) { return (range & UINT32_MAX) >= range >> 32; }

  std::atomic<uint64_t> range_{0};
};

/// One thread's queue, and its copy of the description of the current job, in one cache line. A job
/// is one call of `for_each`.
///
/// The job ends as soon as `unfinished` reaches 0. A worker may therefore read these fields, and
/// the other threads' slots, only between claiming a task from its queue and decrementing
/// `unfinished`. Nobody waits for a worker that has claimed nothing, so one that is asleep or
/// descheduled delays nothing: its tasks are stolen.
struct alignas(64) ThreadSlot {
  TaskQueue queue;
  const void* job = nullptr;
  void (*invoke)(const void*, int64_t, int) = nullptr;
  ThreadSlot* const* team_slots = nullptr;
  std::atomic<int64_t>* unfinished = nullptr;
  const std::byte* upcoming = nullptr;
  uint16_t upcoming_lines = 0;
  /// How many of the following threads' queues this one steals from.
  uint16_t victims = 0;
  uint16_t size = 0;
  uint16_t index = 0;
  std::atomic<int> asleep{0};
  Denormals denormals = Denormals::flush;

  /// Runs the task `first`, which is claimed already, then the rest of this thread's queue, and
  /// then whatever it can steal. Finally it subtracts them all from `unfinished`.
  void work(int64_t first) {
    int64_t done = 0;
    for (int64_t task = first; task >= 0; task = queue.claim(true), ++done)
      invoke(job, task, index);
    for (int offset = 1; offset <= victims; ++offset) {
      TaskQueue& other = team_slots[(index + offset) % size]->queue;
      for (int64_t task = 0; (task = other.claim(false)) >= 0; ++done) invoke(job, task, index);
    }
    unfinished->fetch_sub(done, std::memory_order_release);
  }
};

static_assert(sizeof(ThreadSlot) == 64);

/// A thread of the pool. It spins for a while when it has no tasks, and then sleeps.
struct Worker {
  ThreadSlot slot;
  std::atomic<bool> borrowed{false};

  [[noreturn]] void serve() {
    platform::set_current_thread_name("falconet");
    const FloatMode usual_mode(Denormals::flush);
    for (IdlePrefetch prefetch;;) {
      wait_for_tasks(prefetch);
      const int64_t task = slot.queue.claim(true);
      if (task < 0) continue;
      prefetch = {slot.upcoming, slot.upcoming_lines};
      std::optional<FloatMode> other_mode;
      if (slot.denormals != Denormals::flush) other_mode.emplace(slot.denormals);
      slot.work(task);
    }
  }

  void wait_for_tasks(IdlePrefetch& prefetch) {
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    for (unsigned spins = 1; slot.queue.is_empty(); ++spins) {
      prefetch.spin();
      if (spins % 256 != 0 || std::chrono::steady_clock::now() < deadline) continue;
      slot.asleep = 1;
      if (slot.queue.is_empty()) slot.asleep.wait(1);
      slot.asleep = 0;
      return;
    }
  }
};

/// The workers of the whole process. The pool is never destroyed, since its workers run until the
/// process ends.
class Pool {
 public:
  static Pool& instance() {
    // Threads don't survive a fork, so the child starts over with a pool that has none.
    static Pool* pool = [] {
      platform::add_fork_handlers({.after_in_child = [] { pool = new Pool(pool->machine_); }});
      return new Pool(Cores::of_this_process());
    }();
    return *pool;
  }

  /// Returns false if the system refused a thread. The workers that did start are used all the
  /// same.
  bool start_workers(int wanted) {
    wanted = std::min(wanted, cores_ - 1);
    if (started_ >= wanted) return true;
    const std::scoped_lock lock(mutex_);
    for (; started_ < wanted; ++started_) {
      const bool has_started = platform::start_thread([this, index = started_.load()] {
        pin(index);
        workers_[index].serve();
      });
      if (!has_started) return false;
    }
    return true;
  }

  int workers_started() const { return started_; }

  /// Lends an idle worker to a team. Returns null if no core is free.
  Worker* borrow() {
    if (busy.load(std::memory_order_relaxed) >= cores_) return nullptr;
    for (int i = 0; i < started_; ++i) {
      if (workers_[i].borrowed.exchange(true)) continue;
      ++busy;
      return &workers_[i];
    }
    return nullptr;
  }

  void give_back(Worker& worker) {
    worker.borrowed = false;
    --busy;
  }

  bool is_oversubscribed() const { return busy.load(std::memory_order_relaxed) > cores_; }

  /// The number of callers that are in a run, plus the workers that they have borrowed.
  std::atomic<int> busy{0};

 private:
  explicit Pool(const Cores& machine)
      : machine_(machine), cores_(machine.usable()), workers_(cores_) {}

  /// Pins the first workers to the fast cores of a big.LITTLE chip. Teams borrow workers in order,
  /// so a team of the default size never gets one on a little core.
  void pin(int index) const {
    if (!machine_.has_little_cores() || index + 1 >= std::ssize(machine_.fast())) return;
    platform::keep_to_fast_cores(machine_.fast());
  }

  Cores machine_;
  int cores_;
  std::vector<Worker> workers_;
  std::atomic<int> started_{0};
  std::mutex mutex_;
};

}  // namespace

struct ThreadTeam::State {
  ThreadSlot caller;
  alignas(64) std::atomic<int64_t> unfinished{0};
  alignas(64) size_t threads = 1;
  Pool* pool = nullptr;
  Denormals denormals = Denormals::flush;
  std::vector<Worker*> workers;
  /// The caller's slot, and then those of the borrowed workers.
  std::vector<ThreadSlot*> slots;

  /// Starts the workers that the pool lacks, as it does in a forked child. If the system refuses
  /// one the team shrinks for good, so that later runs don't spend a system call on asking again.
  void start_workers() {
    pool = &Pool::instance();
    if (!pool->start_workers(static_cast<int>(threads) - 1)) {
      threads = std::min<size_t>(threads, pool->workers_started() + 1);
    }
  }

  void give_back_one() {
    pool->give_back(*workers.back());
    workers.pop_back();
    slots.pop_back();
  }

  /// Borrows or returns workers to suit the pool's present load. It is called before each job, so
  /// that a long run gives up cores to callers who arrive later.
  void rebalance() {
    while (!workers.empty() && pool->is_oversubscribed()) give_back_one();
    while (slots.size() < threads) {
      Worker* worker = pool->borrow();
      if (worker == nullptr) break;
      workers.push_back(worker);
      slots.push_back(&worker->slot);
    }
  }
};

ThreadTeam::ThreadTeam(int threads) : state_(std::make_unique<State>()) {
  state_->threads = std::max(threads, 1);
  state_->workers.reserve(state_->threads);
  state_->slots.reserve(state_->threads);
  state_->slots.push_back(&state_->caller);
  state_->start_workers();
}

ThreadTeam::~ThreadTeam() = default;

int ThreadTeam::size() const { return static_cast<int>(state_->threads); }

ThreadTeam::RunScope::RunScope(ThreadTeam& team, Denormals denormals)
    : team_(team), mode_(denormals) {
  State& state = *team_.state_;
  state.start_workers();
  ++state.pool->busy;
  state.denormals = denormals;
}

ThreadTeam::RunScope::~RunScope() {
  State& state = *team_.state_;
  while (!state.workers.empty()) state.give_back_one();
  --state.pool->busy;
}

void ThreadTeam::distribute(int64_t tasks, std::span<const std::byte> upcoming, const void* job,
                            Invoke invoke) {
  State& state = *state_;
  state.rebalance();
  const auto size = static_cast<int>(std::min<int64_t>(std::ssize(state.slots), tasks));
  if (size <= 1) {
    for (int64_t task = 0; task < tasks; ++task) invoke(job, task, 0);
    return;
  }
  state.unfinished.store(tasks, std::memory_order_relaxed);
  for (int i = 0; i < size; ++i) {
    ThreadSlot& slot = *state.slots[i];
    slot.job = job;
    slot.invoke = invoke;
    slot.team_slots = state.slots.data();
    slot.unfinished = &state.unfinished;
    slot.upcoming = upcoming.data() + upcoming.size() / size * i;
    slot.upcoming_lines = static_cast<uint16_t>(
        std::min(upcoming.size() / size / IdlePrefetch::line, IdlePrefetch::max_lines));
    // With one task for each thread, only a worker that hasn't started has any to steal. The caller
    // sees to that, which spares the workers a cache miss before they report.
    slot.victims = static_cast<uint16_t>(i == 0 || tasks > size ? size - 1 : 0);
    slot.size = static_cast<uint16_t>(size);
    slot.index = static_cast<uint16_t>(i);
    slot.denormals = state.denormals;
    // The caller's first task is its own from the start, so that no worker takes it.
    slot.queue.assign(i == 0 ? 1 : tasks * i / size, tasks * (i + 1) / size);
    if (slot.asleep != 0 && slot.asleep.exchange(0) != 0) slot.asleep.notify_one();
  }
  state.caller.work(0);
  IdlePrefetch prefetch{state.caller.upcoming, state.caller.upcoming_lines};
  for (unsigned spins = 1; state.unfinished.load(std::memory_order_acquire) != 0; ++spins) {
    // A long wait suggests that the worker needs this core.
    if (spins % 1024 == 0) std::this_thread::yield();
    prefetch.spin();
  }
}

}  // namespace falconet
