#pragma once

#include <cstddef>
#include <cstdint>

namespace falconet::cpu {

/// Positions in even steps, which count bytes.
struct CopyAxis {
  int64_t extent = 1;
  int64_t source_step = 0;
  int64_t target_step = 0;
};

/// Rows and columns of items. An item is `bytes` consecutive bytes of the target.
struct CopyPlane {
  CopyAxis rows;
  CopyAxis columns;
  int64_t bytes = 0;
};

using PlaneFunction = void (*)(const CopyPlane& plane, const std::byte* source, std::byte* target);

/// Writes `count` items of `bytes` one after another, each from its offset in `source`.
using PickFunction = void (*)(const std::byte* source, const int64_t* offsets, int64_t count,
                              int64_t bytes, std::byte* target);

/// Each chooses the function that suits a size of item or a plane.
struct CopyKernels {
  PlaneFunction (*copy)(int64_t bytes);

  /// Each item repeats one element of the source.
  PlaneFunction (*fill)(int64_t bytes, int64_t element_size);

  /// For a source whose items are consecutive from row to row, and a target in which they are from
  /// column to column. Null where vectors don't help.
  PlaneFunction (*transpose)(const CopyPlane& plane);

  PickFunction (*pick)(int64_t bytes);
};

}  // namespace falconet::cpu
