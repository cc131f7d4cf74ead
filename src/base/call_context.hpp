#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "falconet/model.hpp"

namespace falconet {

/// A model's limits, and the memory that it and its sessions hold.
class Budget {
 public:
  /// Throws Error for limits that are out of range.
  explicit Budget(const Limits& limits = {});

  const Limits& limits() const { return limits_; }

  /// Throws Error if that would pass the limit.
  void take(size_t bytes);
  void give_back(size_t bytes) noexcept { held_ -= bytes; }

 private:
  Limits limits_;
  std::atomic<size_t> held_ = 0;
};

/// What ends a call early.
struct StopCondition {
  /// The call is cancelled once this changes.
  const std::atomic<unsigned>* cancellations = nullptr;
  /// 0 means no deadline.
  double seconds = 0;
  /// The call is also cancelled while this is true.
  const std::atomic<bool>* cancel_flag = nullptr;
};

/// Puts the work that its thread does, while it lasts, under a budget and a deadline. Every call of
/// the public API that reads or runs a model has one, so that code at any depth finds the limits
/// without their being handed down. It makes no allocation or system call.
class CallContext {
 public:
  /// `budget` must outlast it.
  explicit CallContext(const std::shared_ptr<Budget>& budget, StopCondition stop = {});
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;
  ~CallContext();

  /// This thread's innermost one, or null.
  static const CallContext* current();

  /// Makes another thread's CallContext, or null, the current one of a thread that helps with its
  /// work.
  class WorkerScope {
   public:
    explicit WorkerScope(const CallContext* context);
    WorkerScope(const WorkerScope&) = delete;
    WorkerScope& operator=(const WorkerScope&) = delete;
    ~WorkerScope();

   private:
    const CallContext* before_;
  };

  /// The current one's budget, or else a new one with the default limits.
  static std::shared_ptr<Budget> current_budget();

  const Limits& limits() const { return budget_->limits(); }

  /// Once true, it stays so.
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

/// Those of the current CallContext, or else the defaults.
const Limits& limits();

/// Throws Error if regions may not lie so deep within each other.
void check_nesting(std::int64_t depth);

/// Throws Error unless the budget could spare that much. Planning asks before it works in
/// proportion to a size that a model merely states.
void check_room(double bytes);

/// Zeros, for a table whose length a model merely states.
template <class T>
std::vector<T> table_of(std::int64_t length) {
  check_room(static_cast<double>(length) * sizeof(T));
  return std::vector<T>(length);
}

/// Whether the current CallContext says to stop. A kernel may then return with its work undone.
bool should_stop() noexcept;

/// Throws Error if so. Long loops that may throw call this instead.
void throw_if_stopped();

}  // namespace falconet
