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
struct Patience {
  /// The call is cancelled once this changes.
  const std::atomic<unsigned>* cancellations = nullptr;
  /// 0 means no deadline.
  double seconds = 0;
};

/// Puts the work that its thread does, while it lasts, under a budget and a deadline. Every call of
/// the public API that reads or runs a model has one, so that code at any depth finds the limits
/// without their being handed down. It makes no allocation or system call.
class Watch {
 public:
  /// `budget` must outlast it.
  explicit Watch(const std::shared_ptr<Budget>& budget, Patience patience = {});
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// This thread's innermost one, or null.
  static const Watch* current();

  /// Makes another thread's Watch, or null, the current one of a thread that helps with its work.
  class Loan {
   public:
    explicit Loan(const Watch* watch);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

   private:
    const Watch* before_;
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
    return patience_.cancellations != nullptr && *patience_.cancellations != cancellations_before_;
  }
  bool is_late() const noexcept {
    return patience_.seconds > 0 && std::chrono::steady_clock::now() - start_ >
                                        std::chrono::duration<double>(patience_.seconds);
  }

  const std::shared_ptr<Budget>& budget_;
  Patience patience_;
  unsigned cancellations_before_ = 0;
  std::chrono::steady_clock::time_point start_;
  const Watch* outer_;
};

/// Those of the current Watch, or else the defaults.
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

/// Whether the current Watch says to stop. A kernel may then return with its work undone.
bool should_stop() noexcept;

/// Throws Error if so. Long loops that may throw call this instead.
void check_watch();

}  // namespace falconet
