#include "base/call_context.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/sizes.hpp"
#include "platform/memory.hpp"
#include "platform/threads.hpp"

namespace falconet {
namespace {

thread_local const CallContext* innermost = nullptr;

// Importing and specialising recurse, and this depth fits within a thread's usual stack.
constexpr int deepest_nesting = 1000;

/// The stack that the work within the innermost level of nesting may need.
constexpr size_t stack_reserve = 64 << 10;

void check_range(const char* name, int64_t given, int64_t most) {
  if (given < 1 || given > most) {
    fail(Error::Kind::invalid_argument, "the limit '{}' is {}, but must be 1 to {}", name, given,
         most);
  }
}

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits) {
  check_range("rank", limits.rank, max_rank);
  check_range("nesting", limits.nesting, deepest_nesting);
  check_range("operators", limits.operators, INT32_MAX);
  check_range("iterations", limits.iterations, INT64_MAX);
  // A limit is needed even if the user sets none: the operating system may grant more memory than
  // it has, and then kill the process when the pages are touched.
  static const size_t usable_memory = platform::usable_memory();
  if (limits.memory == 0) limits_.memory = usable_memory;
}

void Budget::reserve(size_t bytes) {
  size_t held = held_;
  do {
    if (bytes > limits_.memory - held) {
      constexpr double megabyte = 1 << 20;
      fail(Error::Kind::limit,
           "out of memory: {:.1f} MB more are needed, with {:.1f} of {:.1f} MB in use; use smaller "
           "inputs, or raise the limit 'memory'",
           static_cast<double>(bytes) / megabyte, static_cast<double>(held) / megabyte,
           static_cast<double>(limits_.memory) / megabyte);
    }
  } while (!held_.compare_exchange_weak(held, held + bytes));
}

CallContext::CallContext(const std::shared_ptr<Budget>& budget, StopCondition stop)
    : budget_(budget), stop_(stop), outer_(std::exchange(innermost, this)) {
  if (stop.cancellations != nullptr) cancellations_before_ = *stop.cancellations;
  if (stop.seconds > 0) start_ = std::chrono::steady_clock::now();
}

CallContext::~CallContext() { innermost = outer_; }

CallContext::WorkerScope::WorkerScope(const CallContext* context)
    : before_(std::exchange(innermost, context)) {}

CallContext::WorkerScope::~WorkerScope() { innermost = before_; }

const CallContext* CallContext::current() { return innermost; }

std::shared_ptr<Budget> CallContext::current_budget() {
  return innermost != nullptr ? innermost->budget_ : std::make_shared<Budget>();
}

void CallContext::check() const {
  if (is_cancelled()) fail(Error::Kind::cancelled, "the run was cancelled");
  if (is_late()) {
    fail(Error::Kind::cancelled, "the run passed its timeout of {} s; raise that to let it finish",
         stop_.seconds);
  }
}

const Limits& limits() {
  static constexpr Limits defaults;
  return innermost != nullptr ? innermost->limits() : defaults;
}

void check_nesting(int64_t depth) {
  if (depth > limits().nesting) {
    fail(Error::Kind::limit,
         "branches, loops and calls are nested more than {} deep; raise the limit 'nesting'",
         limits().nesting);
  }
  // Each level takes a few kilobytes, and some systems give a thread only 128.
  if (depth > 1 && platform::stack_left() < stack_reserve) {
    fail(
        Error::Kind::limit,
        "branches, loops and calls are nested {} deep, for which this thread's stack is too small; "
        "call from a thread with a stack of 8 MB",
        depth);
  }
}

void check_room(double bytes) {
  const size_t size =
      addressable(static_cast<uint64_t>(bytes < 0x1p62 ? std::max(bytes, 0.0) : 0x1p62));
  const std::shared_ptr<Budget> budget = CallContext::current_budget();
  budget->reserve(size);
  budget->release(size);
}

bool should_stop() noexcept { return innermost != nullptr && innermost->should_stop(); }

void throw_if_stopped() {
  if (innermost != nullptr) innermost->check();
}

}  // namespace falconet
