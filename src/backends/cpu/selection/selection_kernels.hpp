#pragma once

// The SIMD kernels for TopK, NonMaxSuppression and NonZero.
//
// Elements are ranked by their *keys*. A key is an int32 that is lower for a better element, and
// equal for elements that tie, so one set of kernels serves every type and both directions.

#include <cstddef>
#include <cstdint>

#include "falconet/tensor.hpp"

namespace falconet::cpu {

/// The lanes of the widest vector. Where a kernel "overruns" an array, it may touch this many
/// elements after the last.
constexpr int64_t selection_overrun = 16;

/// The key of a score that doesn't pass the threshold. No other score has it.
constexpr int32_t excluded_key = INT32_MAX;

/// A box whose corners are in order.
struct OrderedBox {
  float top;
  float left;
  float bottom;
  float right;
  float area;
};

/// Boxes as five arrays, one for each member of OrderedBox in its order, `pitch` elements apart.
struct BoxColumns {
  float* first;
  int64_t pitch;
};

/// Keys, and the positions of the elements that they stand for.
struct KeyedPositions {
  int32_t* keys;
  int32_t* positions;
};

using KeyFunction = void (*)(const std::byte* x, int64_t count, bool largest, int32_t* keys);

struct SelectionKernels {
  /// Returns the kernel that gives TopK's keys for this type, or null if there is none.
  KeyFunction (*keys_of)(DType dtype);

  /// Gives the keys of scores, of which the highest is best. Returns how many are above the
  /// threshold. The others get `excluded_key`.
  int64_t (*score_keys)(const float* scores, int64_t count, float threshold, int32_t* keys);

  /// Lowers each of `minima` to the least key in its column of a [rows, columns] array. `columns`
  /// is a multiple of `selection_overrun`.
  void (*fold_minima)(const int32_t* keys, int64_t rows, int64_t columns, int32_t* minima);

  /// Counts the keys that are at most `bound`. It overruns them.
  int64_t (*count_up_to)(const int32_t* keys, int64_t count, int32_t bound);

  /// Copies out those of keys[begin, end) that are at most `bound`, in order, and returns their
  /// number. It overruns all three arrays.
  int64_t (*collect_up_to)(const int32_t* keys, int64_t begin, int64_t end, int32_t bound,
                           KeyedPositions found);

  /// Writes the positions in the order of their keys, keeping ties in order. It compares every pair
  /// of keys, so it suits short lists. It overruns the keys.
  void (*sort_short)(KeyedPositions entries, int64_t count, int32_t* sorted_positions);

  /// Whether the intersection over union of `box` and any of `count` others is above a threshold,
  /// which isn't negative. It overruns the others, so the boxes after them must not overlap `box`.
  bool (*overlaps_any)(const OrderedBox& box, BoxColumns others, int64_t count, float threshold);

  /// Writes the positions in [begin, end) of the bytes that aren't zero, and returns their number.
  int64_t (*find_non_zero)(const uint8_t* x, int64_t begin, int64_t end, int64_t* positions);
};

}  // namespace falconet::cpu
