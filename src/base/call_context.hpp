#pragma once

// Holds each call of the public API to its model's limits, and lets it be cancelled or time out.

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "falconet/model.hpp"

namespace falconet {

/// A model's limits, and a count of the bytes that the model and all its sessions have allocated.
class Budget {
 public:
  /// Throws Error for limits that are out of range.
  explicit Budget(const Limits& limits = {});

  const Limits& limits() const { return limits_; }

  /// Adds to the count of allocated bytes. Throws Error if that would exceed the memory limit.
  void reserve(size_t bytes);
  void release(size_t bytes) noexcept { held_ -= bytes; }

 private:
  Limits limits_;
  std::atomic<size_t> held_ = 0;
};

/// What ends a call early.
struct StopCondition {
  /// A counter that `Session::cancel` increments. The call is cancelled once its value changes.
  const std::atomic<unsigned>* cancellations = nullptr;
  /// The timeout. 0 means that there is none.
  double seconds = 0;
  /// The call is also cancelled while this is true.
  const std::atomic<bool>* cancel_flag = nullptr;
};

/// While a CallContext exists, the work of its thread is subject to its budget and stop condition.
/// Every call of the public API that reads or runs a model creates one. It is found through a
/// thread-local pointer, so that code at any depth can check the limits without taking them as a
/// parameter. Creating one makes no allocation or system call.
class CallContext {
 public:
  /// `budget` is held by reference, so it must outlive the context.
  explicit CallContext(const std::shared_ptr<Budget>& budget, StopCondition stop = {});
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;
  ~CallContext();

  /// This thread's innermost context, or null.
  static const CallContext* current();

  /// While a WorkerScope exists, a worker thread shares the context of the call that it is helping.
  /// That context may be null.
  class WorkerScope {
   public:
    explicit WorkerScope(const CallContext* context);
    WorkerScope(const WorkerScope&) = delete;
    WorkerScope& operator=(const WorkerScope&) = delete;
    ~WorkerScope();

   private:
    const CallContext* before_;
  };

  /// The current context's budget or, without a context, a new budget with the default limits.
  static std::shared_ptr<Budget> current_budget();

  const Limits& limits() const { return budget_->limits(); }

  /// Whether the call has been cancelled or has timed out. Once true, it stays true.
  bool should_stop() const noexcept { return is_cancelled() || is_late(); }

  /// Throws Error if the call should stop.
  void check() const;

 private:
  bool is_cancelled() const noexcept {
    if (stop_.cancel_flag != nullptr && *stop_.cancel_flag) return true;
    return stop_.cancellations != nullptr && *stop_.cancellations != cancellations_before_;
  }
  bool is_late() const noexcept {
    return stop_.seconds > 0 &&
           std::chrono::steady_clock::now() - start_ > std::chrono::duration<double>(stop_.seconds);
  }

  const std::shared_ptr<Budget>& budget_;
  StopCondition stop_;
  unsigned cancellations_before_ = 0;
  std::chrono::steady_clock::time_point start_;
  const CallContext* outer_;
};

/// The limits of the current CallContext, or else the defaults.
const Limits& limits();

/// Throws Error if this depth of nested branches, loops and calls exceeds the limit.
void check_nesting(std::int64_t depth);

/// Throws Error unless the memory budget has this many bytes free. It reserves nothing. A small
/// file can declare a huge shape, so planning calls this before work that is proportional to such a
/// size.
void check_room(double bytes);

/// A vector of zeros whose length comes from a model, and is therefore checked with `check_room`.
template <class T>
std::vector<T> table_of(std::int64_t length) {
  check_room(static_cast<double>(length) * sizeof(T));
  return std::vector<T>(length);
}

/// Whether the current CallContext says to stop. A kernel may then return with its work undone.
bool should_stop() noexcept;

/// Throws Error if the current CallContext says to stop. Long loops call this where they may throw.
void throw_if_stopped();

}  // namespace falconet
