#pragma once

// Weights that a file stores in fewer bits than they are computed in.
//
// In a graph such weights are an ordinary lazy constant, so passes, gradients and exporters need
// not know of them. The constant also carries a CompactTensor, which says where the stored numbers
// lie, and constant folding keeps that up to date through transposes, slices and concatenations. A
// backend that has kernels for the compact form reads it, and never has the constant expanded.

#include <cstring>
#include <optional>

#include "ir/graph.hpp"

namespace falconet {

/// A flat array of numbers, which need not be aligned.
struct StoredNumbers {
  /// Null if the array is absent.
  SharedConstant contents;
  DType dtype = DType::uint8;
  /// 2 or 4 if several integers share a byte, the first in its lowest bits. Otherwise 0.
  int sub_byte_bits = 0;

  int bits() const {
    return sub_byte_bits != 0 ? sub_byte_bits : 8 * static_cast<int>(size_of(dtype));
  }
};

/// A position in each of a CompactPart's three arrays, or a step in each. They count numbers.
struct CompactOffsets {
  int64_t code = 0;
  int64_t scale = 0;
  int64_t zero_point = 0;

  bool operator==(const CompactOffsets&) const = default;
  CompactOffsets operator+(const CompactOffsets& other) const {
    return {code + other.code, scale + other.scale, zero_point + other.zero_point};
  }
};

struct CompactAxis {
  int64_t extent = 1;
  CompactOffsets strides;
  /// The scale and the zero point advance once for this many codes. The last block may be short.
  int64_t block = 1;

  CompactOffsets offsets_of(int64_t index) const {
    return {index * strides.code, index / block * strides.scale,
            index / block * strides.zero_point};
  }
  /// Whether every position has the same scale and zero point.
  bool is_one_block() const {
    return block >= extent || (strides.scale == 0 && strides.zero_point == 0);
  }
};

/// Elements that each equal (code - zero point) * scale, with both operations in float32.
struct CompactPart {
  /// Integers of up to 8 bits, or floats, which have no scales or zero points.
  StoredNumbers codes;
  /// Without scales the scale is 1, and without zero points all have `shared_zero_point`.
  StoredNumbers scales;
  StoredNumbers zero_points;
  int32_t shared_zero_point = 0;
  /// The numbers of the first element.
  CompactOffsets start;
  /// Counting through these in row-major order visits the elements in the constant's order. They
  /// need not be the axes of its shape, so a reshape leaves them as they are.
  std::vector<CompactAxis> axes;

  int64_t size() const;

  /// The numbers of the element at a row-major `index`.
  CompactOffsets offsets_of(int64_t index) const;

  /// Drops axes of extent 1 and merges neighbours where it can, so that parts which read the same
  /// numbers in the same order have the same axes.
  void simplify();

  /// Divides an axis, if need be, so that the last few axes span exactly `elements` elements.
  /// Returns how many axes come before those, or nothing if the extents or blocks don't allow it.
  std::optional<size_t> split_off(int64_t elements);

  /// It covers everything that the elements depend on.
  Digest digest() const;
};

struct CompactTensor {
  /// The type that the elements are rounded to. A view of the constant as any other type has no
  /// compact form.
  DType dtype = DType::float32;
  /// The constant's elements are those of each part in turn. There are none if the constant was
  /// computed from quantised weights in a way that parts can't describe, and so must be expanded.
  std::vector<CompactPart> parts;
  /// Whether both a Gather and a MatMul read it, which should then share one packed copy.
  bool is_tied = false;

  /// Whether it stands for integer codes, rather than for 16-bit or tied 32-bit floats.
  bool is_quantised() const { return parts.empty() || is_integer(parts.front().codes.dtype); }
};

/// The compact form of a value, or null if it has none.
const CompactTensor* compact_form_of(Value value);

/// A part for `count` consecutive `codes`, without scales or zero points.
CompactPart dense_part(StoredNumbers codes, int64_t count);

/// The lazy constant that has this compact form. Its arrays must cover all its offsets.
SharedConstant expanded(CompactTensor tensor);

/// Holds the bytes of StoredNumbers while they are read.
class NumberReader {
 public:
  /// `bytes` are those of `numbers.contents`.
  NumberReader(const StoredNumbers& numbers, Bytes bytes);

  /// Null if the array is absent.
  const std::byte* data() const { return bytes_.data(); }

  /// The bits of a number of up to 32 bits, as they are stored.
  uint32_t bits_at(int64_t index) const {
    if (bits_ < 8) return bytes_.as<uint8_t>()[index * bits_ / 8] >> (index * bits_ % 8) & mask_;
    if (bits_ == 8) return bytes_.as<uint8_t>()[index];
    return bits_ == 16 ? load<uint16_t>(index) : load<uint32_t>(index);
  }

  float operator[](int64_t index) const {
    if (dtype_ == DType::float32) return load<float>(index);
    if (bits_ > 8) return static_cast<float>(load_real(data(), dtype_, index));
    return static_cast<float>(static_cast<int32_t>((bits_at(index) ^ sign_bit_) - sign_bit_));
  }

 private:
  template <class T>
  T load(int64_t index) const {
    T number;
    std::memcpy(&number, data() + index * sizeof(T), sizeof(T));
    return number;
  }

  Bytes bytes_;
  DType dtype_;
  int bits_;
  /// These apply to numbers of up to 8 bits. `sign_bit_` is 0 if they are unsigned.
  uint32_t mask_;
  uint32_t sign_bit_;
};

/// Computes the elements of a CompactPart.
class PartReader {
 public:
  explicit PartReader(const CompactPart& source);
  /// For a caller that has the bytes of the part's three arrays already.
  PartReader(CompactPart source, Bytes code_bytes, Bytes scale_bytes, Bytes zero_point_bytes);

  const CompactPart part;
  const NumberReader codes;
  const NumberReader scales;
  const NumberReader zero_points;

  float scale_at(const CompactOffsets& at) const {
    return scales.data() != nullptr ? scales[at.scale] : 1;
  }
  float zero_point_at(const CompactOffsets& at) const {
    return zero_points.data() != nullptr ? zero_points[at.zero_point]
                                         : static_cast<float>(part.shared_zero_point);
  }

  /// Writes `count` elements, from the row-major index `first` on. It allocates nothing.
  void read(int64_t first, int64_t count, float* to) const;
};

}  // namespace falconet
