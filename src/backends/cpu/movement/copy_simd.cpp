// The kernels that copy, fill, transpose and gather.

#include <algorithm>
#include <bit>

#include "backends/cpu/movement/copy_kernels.hpp"
#include "backends/cpu/simd/vector.hpp"
#include "backends/cpu/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

constexpr int vector_bytes = HWY_MAX_BYTES;

template <int size>
HWY_INLINE void move_piece(const std::byte* from, std::byte* to) {
  if constexpr (size < 16) {
    std::memcpy(to, from, size);
  } else {
    const hn::CappedTag<uint8_t, size> d;
    hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from)), d,
               reinterpret_cast<uint8_t*>(to));
  }
}

/// Copies one item. If `exact`, the item has `piece` bytes. Otherwise it is longer, and is copied
/// in pieces of which the last overlaps the one before.
template <int piece, bool exact>
struct Mover {
  static HWY_INLINE void move(const std::byte* from, std::byte* to, int64_t bytes) {
    if constexpr (piece == tuning::copy_min_memcpy_bytes) {
      std::memcpy(to, from, bytes);
    } else {
      move_piece<piece>(from, to);
      if constexpr (piece == vector_bytes && !exact) {
        for (int64_t at = piece; at < bytes - piece; at += piece)
          move_piece<piece>(from + at, to + at);
      }
      if constexpr (!exact) move_piece<piece>(from + bytes - piece, to + bytes - piece);
    }
  }
};

/// Calls `action` with the Mover for items of that size.
template <int piece = vector_bytes, class Action>
auto with_mover(int64_t bytes, const Action& action) {
  if (bytes >= tuning::copy_min_memcpy_bytes)
    return action(Mover<tuning::copy_min_memcpy_bytes, false>());
  if constexpr (piece > 1) {
    if (bytes < piece) return with_mover<piece / 2>(bytes, action);
    if (bytes > piece) return action(Mover<piece, false>());
  }
  return action(Mover<piece, true>());
}

/// Fills an item of at least one vector with copies of one element.
template <class T>
struct Filler {
  static HWY_INLINE void move(const std::byte* from, std::byte* to, int64_t bytes) {
    const hn::ScalableTag<T> d;
    const auto repeated = hn::Set(d, *reinterpret_cast<const T*>(from));
    T* elements = reinterpret_cast<T*>(to);
    const int64_t count = bytes / static_cast<int64_t>(sizeof(T));
    constexpr int64_t width = vector_bytes / sizeof(T);
    for (int64_t at = 0; at < count - width; at += width) hn::StoreU(repeated, d, elements + at);
    hn::StoreU(repeated, d, elements + count - width);
  }
};

/// Like Filler, for an item that is shorter than a vector.
template <class T>
struct ShortFiller {
  static HWY_INLINE void move(const std::byte* from, std::byte* to, int64_t bytes) {
    const T element = *reinterpret_cast<const T*>(from);
    const int64_t count = bytes / static_cast<int64_t>(sizeof(T));
    constexpr int64_t width = 16 / sizeof(T);
    T* elements = reinterpret_cast<T*>(to);
    if (this_isa == Isa::avx512) {
      const hn::ScalableTag<T> d;
      store_some(hn::Set(d, element), d, elements, count);
    } else if (count >= width) {
      const hn::CappedTag<T, width> d;
      hn::StoreU(hn::Set(d, element), d, elements);
      hn::StoreU(hn::Set(d, element), d, elements + count - width);
    } else {
      for (int64_t i = 0; i < count; ++i) elements[i] = element;
    }
  }
};

template <class Items>
void move_plane(const CopyPlane& plane, const std::byte* source, std::byte* target) {
  const auto [rows, columns, bytes] = plane;
  for (int64_t row = 0; row < rows.extent; ++row) {
    const std::byte* from = source + row * rows.source_stride;
    std::byte* to = target + row * rows.target_stride;
    for (int64_t column = 0; column < columns.extent; ++column) {
      Items::move(from + column * columns.source_stride, to + column * columns.target_stride,
                  bytes);
    }
  }
}

template <class Items>
void pick_items(const std::byte* source, const int64_t* offsets, int64_t count, int64_t bytes,
                std::byte* target) {
  for (int64_t i = 0; i < count; ++i) Items::move(source + offsets[i], target + i * bytes, bytes);
}

/// Loads a vector whose 16-byte blocks lie `stride` bytes apart in memory.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const std::byte* from, int64_t stride) {
  constexpr int64_t blocks = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) / 16;
  if constexpr (blocks == 1) {
    return hn::BitCast(
        d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(from)));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + blocks / 2 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

/// Transposes a tile that is 16 bytes high and one vector wide. The loads put each 16-byte block in
/// its place, so no shuffle has to cross between blocks.
template <class D>
HWY_INLINE void transpose_tile(D d, const std::byte* source, int64_t source_stride,
                               std::byte* target, int64_t target_stride) {
  constexpr int side = 16 / sizeof(hn::TFromD<D>);
  constexpr int rounds = std::countr_zero<unsigned>(side);
  hn::Vec<D> v[side];
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i)
    v[i] = load_blocks(d, source + i * source_stride, side * source_stride);
#pragma GCC unroll 4
  for (int round = 0; round < rounds; ++round) {
    hn::Vec<D> shuffled[side];
#pragma GCC unroll 8
    for (int i = 0; i < side / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(d, v[i], v[i + side / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + side / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) v[i] = shuffled[i];
  }
  const hn::Repartition<uint8_t, D> bytes;
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) {
    hn::StoreU(hn::BitCast(bytes, v[i]), bytes,
               reinterpret_cast<uint8_t*>(target + i * target_stride));
  }
}

/// Transposes a plane tile by tile. The last tiles on each axis overlap their neighbours, so no
/// partial tile is needed.
template <class D>
void transpose_plane(const CopyPlane& plane, const std::byte* source, std::byte* target) {
  constexpr int64_t size = sizeof(hn::TFromD<D>);
  constexpr int64_t height = 16 / size;
  constexpr int64_t width = hn::MaxLanes(D());
  // A band of rows reads whole cache lines of the source, and writes to few enough rows that it
  // touches few pages of the target.
  constexpr int64_t band = 64 / size;
  const CopyAxis rows = plane.rows;
  const CopyAxis columns = plane.columns;
  constexpr int64_t block_columns = tuning::transpose_block_columns;
  for (int64_t start = 0; start < columns.extent; start += block_columns) {
    const int64_t stop = std::min(start + block_columns, columns.extent);
    for (int64_t top = 0; top < rows.extent; top += band) {
      const int64_t bottom = std::min(top + band, rows.extent);
      for (int64_t left = start; left < stop; left += width) {
        const int64_t column = std::min(left, columns.extent - width);
        for (int64_t next = top; next < bottom; next += height) {
          const int64_t row = std::min(next, rows.extent - height);
          transpose_tile(D(), source + row * size + column * columns.source_stride,
                         columns.source_stride, target + row * rows.target_stride + column * size,
                         rows.target_stride);
        }
      }
    }
  }
}

/// Interleaves 2 to 4 planar channels into pixels, as from NCHW to NHWC.
template <class T, int channels>
void interleave(const CopyPlane& plane, const std::byte* source, std::byte* target) {
  const hn::ScalableTag<T> d;
  constexpr int64_t width = vector_bytes / sizeof(T);
  const int64_t pixels = plane.rows.extent;
  const int64_t stride = plane.columns.source_stride;
  for (int64_t next = 0; next < pixels; next += width) {
    const int64_t at = std::min(next, pixels - width);
    const auto channel = [&](int i) HWY_ATTR {
      return hn::LoadU(d, reinterpret_cast<const T*>(source + i * stride) + at);
    };
    T* to = reinterpret_cast<T*>(target) + at * channels;
    if constexpr (channels == 2) hn::StoreInterleaved2(channel(0), channel(1), d, to);
    if constexpr (channels == 3) hn::StoreInterleaved3(channel(0), channel(1), channel(2), d, to);
    if constexpr (channels == 4)
      hn::StoreInterleaved4(channel(0), channel(1), channel(2), channel(3), d, to);
  }
}

template <class T, int channels>
void deinterleave(const CopyPlane& plane, const std::byte* source, std::byte* target) {
  const hn::ScalableTag<T> d;
  constexpr int64_t width = vector_bytes / sizeof(T);
  const int64_t pixels = plane.columns.extent;
  const int64_t stride = plane.rows.target_stride;
  for (int64_t next = 0; next < pixels; next += width) {
    const int64_t at = std::min(next, pixels - width);
    const T* from = reinterpret_cast<const T*>(source) + at * channels;
    hn::Vec<decltype(d)> v[channels];
    if constexpr (channels == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
    if constexpr (channels == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
    if constexpr (channels == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
    for (int i = 0; i < channels; ++i)
      hn::StoreU(v[i], d, reinterpret_cast<T*>(target + i * stride) + at);
  }
}

template <class T, int channels = 2>
PlaneFunction choose_interleave(const CopyPlane& plane) {
  constexpr int64_t width = vector_bytes / sizeof(T);
  constexpr int64_t pixel_bytes = channels * sizeof(T);
  const auto& [rows, columns, bytes] = plane;
  if (columns.extent == channels && rows.target_stride == pixel_bytes && rows.extent >= width) {
    return interleave<T, channels>;
  }
  if (rows.extent == channels && columns.source_stride == pixel_bytes && columns.extent >= width) {
    return deinterleave<T, channels>;
  }
  if constexpr (channels < 4) return choose_interleave<T, channels + 1>(plane);
  return nullptr;
}

template <class T>
PlaneFunction choose_transpose_for(const CopyPlane& plane) {
  constexpr int64_t side = 16 / sizeof(T);
  if constexpr (sizeof(T) == 1 || sizeof(T) == 4) {
    if (const PlaneFunction function = choose_interleave<T>(plane)) return function;
  }
  if (plane.rows.extent < side || plane.columns.extent < side) return nullptr;
  if constexpr (sizeof(T) == 4) {
    if (plane.columns.extent >= lanes) return transpose_plane<hn::ScalableTag<T>>;
  }
  return transpose_plane<hn::CappedTag<T, side>>;
}

/// Calls `action` with an unsigned zero of 1, 2, 4 or 8 bytes. Returns null for any other size.
template <class Action>
PlaneFunction with_size(int64_t bytes, const Action& action) {
  switch (bytes) {
    case 1: return action(uint8_t{});
    case 2: return action(uint16_t{});
    case 4: return action(uint32_t{});
    case 8: return action(uint64_t{});
    default: return nullptr;
  }
}

PlaneFunction choose_copy(int64_t bytes) {
  return with_mover(bytes, []<class Items>(Items) -> PlaneFunction { return move_plane<Items>; });
}

PlaneFunction choose_fill(int64_t bytes, int64_t element_size) {
  return with_size(element_size, [&]<class T>(T) -> PlaneFunction {
    return bytes >= vector_bytes ? move_plane<Filler<T>> : move_plane<ShortFiller<T>>;
  });
}

PlaneFunction choose_transpose(const CopyPlane& plane) {
  return with_size(plane.bytes, [&]<class T>(T) { return choose_transpose_for<T>(plane); });
}

PickFunction choose_pick(int64_t bytes) {
  return with_mover(bytes, []<class Items>(Items) -> PickFunction { return pick_items<Items>; });
}

constexpr CopyKernels copy_kernels{choose_copy, choose_fill, choose_transpose, choose_pick};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const CopyKernels& kernels_for<CopyKernels, this_isa>() {
  return FALCONET_SIMD_ISA::copy_kernels;
}

}  // namespace falconet::cpu
