#pragma once

// The partial sort that TopK and NonMaxSuppression share.

#include "backends/cpu/selection/selection_kernels.hpp"
#include "backends/cpu/target.hpp"

namespace falconet::cpu {

/// Finds the lowest of some keys, in order. It first finds a bound that few more than the wanted
/// keys lie under, and then sorts those alone. Its time is linear in the number of keys, whatever
/// their order.
class Ranker {
 public:
  /// The most keys, since their positions are int32.
  static constexpr int64_t max_length = INT32_MAX - 2 * selection_overrun;

  /// The size of the memory that a Ranker of `length` keys works in. It is a multiple of 64.
  static uint64_t scratch_size(int64_t length);

  Ranker(const SelectionKernels& kernels, int64_t length, std::byte* scratch);

  /// Where the caller puts the keys.
  int32_t* keys() const { return keys_; }

  /// Returns the positions of the `k` lowest keys in order, with ties in the order of their
  /// positions. At least k keys must be at most `worst`. The keys are left as they are, and the
  /// result lasts until the next call. Returns null if the call was cancelled.
  const int32_t* best(int64_t k, int32_t worst = INT32_MAX) const;

 private:
  bool is_stopped() const;
  int32_t bound_for(int64_t k, int32_t worst) const;
  int32_t bisect(const int32_t* keys, int64_t count, int64_t k, int32_t worst) const;
  const int32_t* radix_sort(int64_t count) const;

  const SelectionKernels& kernels_;
  int64_t length_;
  int32_t* keys_;
  /// The keys under the bound, and as much room again to sort them through.
  KeyedPositions found_;
  KeyedPositions spare_;
};

}  // namespace falconet::cpu
