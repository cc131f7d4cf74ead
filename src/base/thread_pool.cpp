#include "base/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/cores.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#include <system_error>
#endif

namespace falconet {
namespace {

// Long enough to bridge the small steps of a run and the gap between runs in a loop, since waking
// a worker takes about 50 microseconds. Short enough that an idle session uses no CPU to speak of.
constexpr std::chrono::microseconds spin_time{400};

#if defined(__x86_64__)
void relax() { _mm_pause(); }
#else
void relax() { asm volatile("yield"); }
#endif

/// One thread's share of a job. The owner takes tasks from the front, and others from the back.
class Share {
 public:
  void assign(int64_t begin, int64_t end) {
    range_.store(static_cast<uint64_t>(end << 32 | begin));
  }

  bool is_empty() const { return is_empty(range_.load()); }

  /// A task, or -1 if none is left.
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

/// What a thread needs for its part in a job, in one cache line.
///
/// A job lasts until all its tasks are reported. So a worker may look at it, and at the other
/// members, only between claiming a task here and reporting. Nobody ever waits for a worker that
/// has claimed nothing, which is why one that is asleep or descheduled holds nothing up.
struct alignas(64) Member {
  Share share;
  const void* job = nullptr;
  void (*invoke)(const void*, int64_t, int) = nullptr;
  Member* const* team = nullptr;
  std::atomic<int64_t>* unfinished = nullptr;
  int size = 0;
  int index = 0;
  std::atomic<int> asleep{0};
  Denormals denormals = Denormals::flush;

  /// Runs `first`, the rest of this share and then what the others have left, and reports them.
  void work(int64_t first) {
    int64_t done = 0;
    for (int64_t task = first; task >= 0; task = share.claim(true), ++done)
      invoke(job, task, index);
    for (int step = 1; step < size; ++step) {
      Share& other = team[(index + step) % size]->share;
      for (int64_t task = 0; (task = other.claim(false)) >= 0; ++done) invoke(job, task, index);
    }
    unfinished->fetch_sub(done, std::memory_order_release);
  }
};

struct Worker {
  Member member;
  std::atomic<bool> borrowed{false};

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "falconet");
    const FloatMode usual_mode(Denormals::flush);
    for (;;) {
      wait_for_share();
      const int64_t task = member.share.claim(true);
      if (task < 0) continue;
      std::optional<FloatMode> other_mode;
      if (member.denormals != Denormals::flush) other_mode.emplace(member.denormals);
      member.work(task);
    }
  }

  void wait_for_share() {
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    for (unsigned spins = 1; member.share.is_empty(); ++spins) {
      relax();
      if (spins % 256 != 0 || std::chrono::steady_clock::now() < deadline) continue;
      member.asleep = 1;
      if (member.share.is_empty()) member.asleep.wait(1);
      member.asleep = 0;
      return;
    }
  }
};

/// Never destroyed, since its workers run until the process ends.
class Pool {
 public:
  static Pool& instance() {
    // Threads don't survive a fork, so the child starts over with a pool that has none.
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool(pool->machine_); });
      return new Pool(Cores::of_this_process());
    }();
    return *pool;
  }

  /// False if the system refused a thread. The workers that did start are used all the same.
  bool start_workers(int wanted) {
    wanted = std::min(wanted, cores_ - 1);
    if (started_ >= wanted) return true;
    const std::scoped_lock lock(mutex_);
    try {
      for (; started_ < wanted; ++started_) {
        std::thread thread([worker = &workers_[started_]] { worker->serve(); });
        place(thread, started_);
        thread.detach();
      }
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  int workers_started() const { return started_; }

  /// Null if no core is free.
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

  bool is_crowded() const { return busy.load(std::memory_order_relaxed) > cores_; }

  /// The callers that are in a run, and the workers that they have borrowed.
  std::atomic<int> busy{0};

 private:
  explicit Pool(const Cores& machine)
      : machine_(machine), cores_(machine.usable()), workers_(cores_) {}

  /// Teams borrow the first workers first, so one of the default size never meets a little core.
  void place(std::thread& worker, int index) const {
    if (!machine_.has_little_cores() || index + 1 >= std::ssize(machine_.fast())) return;
    cpu_set_t mask{};
    for (const int core : machine_.fast()) CPU_SET(core, &mask);
    pthread_setaffinity_np(worker.native_handle(), sizeof mask, &mask);
  }

  Cores machine_;
  int cores_;
  std::vector<Worker> workers_;
  std::atomic<int> started_{0};
  std::mutex mutex_;
};

}  // namespace

struct ThreadTeam::State {
  Member caller;
  alignas(64) std::atomic<int64_t> unfinished{0};
  alignas(64) size_t threads = 1;
  Pool* pool = nullptr;
  Denormals denormals = Denormals::flush;
  std::vector<Worker*> workers;
  /// The caller, then the workers.
  std::vector<Member*> members;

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
    members.pop_back();
  }

  /// Follows the load from job to job, so that a long run yields cores to callers who come later.
  void adjust() {
    while (!workers.empty() && pool->is_crowded()) give_back_one();
    while (members.size() < threads) {
      Worker* worker = pool->borrow();
      if (worker == nullptr) break;
      workers.push_back(worker);
      members.push_back(&worker->member);
    }
  }
};

ThreadTeam::ThreadTeam(int threads) : state_(std::make_unique<State>()) {
  state_->threads = std::max(threads, 1);
  state_->workers.reserve(state_->threads);
  state_->members.reserve(state_->threads);
  state_->members.push_back(&state_->caller);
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

void ThreadTeam::share(int64_t tasks, const void* job, Invoke invoke) {
  State& state = *state_;
  state.adjust();
  const auto size = static_cast<int>(std::min(std::ssize(state.members), tasks));
  if (size <= 1) {
    for (int64_t task = 0; task < tasks; ++task) invoke(job, task, 0);
    return;
  }
  state.unfinished.store(tasks, std::memory_order_relaxed);
  for (int i = 0; i < size; ++i) {
    Member& member = *state.members[i];
    member.job = job;
    member.invoke = invoke;
    member.team = state.members.data();
    member.unfinished = &state.unfinished;
    member.size = size;
    member.index = i;
    member.denormals = state.denormals;
    // The caller's first task is its own from the start, so that no worker takes it.
    member.share.assign(i == 0 ? 1 : tasks * i / size, tasks * (i + 1) / size);
    if (member.asleep != 0 && member.asleep.exchange(0) != 0) member.asleep.notify_one();
  }
  state.caller.work(0);
  for (unsigned spins = 1; state.unfinished.load(std::memory_order_acquire) != 0; ++spins) {
    // A long wait suggests that the worker needs this core.
    if (spins % 1024 == 0) std::this_thread::yield();
    relax();
  }
}

}  // namespace falconet
