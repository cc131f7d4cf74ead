#pragma once

// The SIMD kernels that move bytes: strided copies, fills, transposes and gathers. Packing and
// Resize use them too.

#include <cstddef>
#include <cstdint>

namespace falconet::cpu {

/// One axis of a strided copy. The strides are in bytes.
struct CopyAxis {
  int64_t extent = 1;
  int64_t source_stride = 0;
  int64_t target_stride = 0;
};

/// A 2-D array of items to move. An item is `bytes` consecutive bytes of the target.
struct CopyPlane {
  CopyAxis rows;
  CopyAxis columns;
  int64_t bytes = 0;
};

using PlaneFunction = void (*)(const CopyPlane& plane, const std::byte* source, std::byte* target);

/// A gather. It writes `count` items of `bytes` bytes one after another, and reads each from its
/// byte offset in `source`.
using PickFunction = void (*)(const std::byte* source, const int64_t* offsets, int64_t count,
                              int64_t bytes, std::byte* target);

/// Each member returns the kernel that suits a size of item or a plane.
struct CopyKernels {
  PlaneFunction (*copy)(int64_t bytes);

  /// The kernel fills each item with copies of one element of the source.
  PlaneFunction (*fill)(int64_t bytes, int64_t element_size);

  /// The kernel is for a plane whose items are consecutive down the rows in the source, and along
  /// the columns in the target. Returns null if SIMD wouldn't help with this plane.
  PlaneFunction (*transpose)(const CopyPlane& plane);

  PickFunction (*pick)(int64_t bytes);
};

}  // namespace falconet::cpu
