#pragma once

// The binary layout of LiteRT's tensors, which both libraries share with their hosts. No package
// has LiteRT's headers, so the types are declared here, under the names that they have there.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>

#include "falconet/error.hpp"
#include "falconet/tensor.hpp"

namespace falconet::interop {

enum class TfLiteStatus : int { ok = 0, error = 1, cancelled = 8 };

/// A count, followed in the same block of memory by that many items.
template <class T>
struct CountedArray {
  int size;

  T* begin() { return reinterpret_cast<T*>(this + 1); }
  const T* begin() const { return reinterpret_cast<const T*>(this + 1); }
  const T* end() const { return begin() + size; }
};
using TfLiteIntArray = CountedArray<int>;
using TfLiteFloatArray = CountedArray<float>;

struct FreeArray {
  void operator()(void* array) const { std::free(array); }
};
template <class T>
using OwnedArray = std::unique_ptr<CountedArray<T>, FreeArray>;

/// The array comes from malloc, because LiteRT frees those that it takes over.
template <class T, class Items>
OwnedArray<T> make_array(const Items& items) {
  void* memory = std::malloc(sizeof(CountedArray<T>) + items.size() * sizeof(T));
  if (memory == nullptr) throw std::bad_alloc();
  OwnedArray<T> array(new (memory) CountedArray<T>{static_cast<int>(items.size())});
  std::ranges::transform(items, array->begin(), [](auto item) { return static_cast<T>(item); });
  return array;
}

/// A null array has no items.
template <class T>
std::span<const T> items_of(const CountedArray<T>* array) {
  return array == nullptr ? std::span<const T>() : std::span(array->begin(), array->end());
}

enum class TfLiteAllocationType : int {
  none,
  /// A constant of the model's file.
  mmap_ro,
  arena_rw,
  arena_rw_persistent,
  /// Heap memory, which is resized while the graph runs.
  dynamic,
  /// Heap memory that is filled while the graph is prepared, and that later nodes take as constant.
  persistent_ro,
};

struct TfLiteQuantizationParams {
  float scale;
  std::int32_t zero_point;
};

enum class TfLiteQuantizationType : int { none = 0, affine = 1, blockwise = 2, blockwise_v2 = 4 };

struct TfLiteAffineQuantization {
  TfLiteFloatArray* scale;
  TfLiteIntArray* zero_point;
  std::int32_t quantized_dimension;
};

/// `scale` and `zero_point` are the indices of tensors. Only `blockwise_v2` has the last member.
struct TfLiteBlockwiseQuantization {
  std::int32_t scale;
  std::int32_t zero_point;
  std::int32_t blocksize;
  std::int32_t quantized_dimension;
  TfLiteIntArray* block_shape;
};

struct TfLiteQuantization {
  TfLiteQuantizationType type;
  void* params;
};

struct TfLiteDimensionMetadata {
  int format;
  int dense_size;
  TfLiteIntArray* array_segments;
  TfLiteIntArray* array_indices;
};

struct TfLiteSparsity {
  TfLiteIntArray* traversal_order;
  TfLiteIntArray* block_map;
  TfLiteDimensionMetadata* dim_metadata;
  int dim_metadata_size;
};

struct TfLiteTensor {
  /// An index into `tensor_types`.
  int type;
  void* data;
  TfLiteIntArray* dims;
  TfLiteQuantizationParams params;
  TfLiteAllocationType allocation_type;
  std::size_t bytes;
  const void* allocation;
  const char* name;
  void* delegate;
  int buffer_handle;
  bool data_is_stale;
  bool is_variable;
  TfLiteQuantization quantization;
  TfLiteSparsity* sparsity;
  const TfLiteIntArray* dims_signature;
};
static_assert(sizeof(void*) != 8 || sizeof(TfLiteTensor) == 112);

struct TensorType {
  const char* name;
  /// Its TensorType in the file's schema, which numbers the types differently.
  int schema_code;
};

/// In the order of TfLiteType.
constexpr auto tensor_types = std::to_array<TensorType>({
    // clang-format off
    {"NOTYPE", -1}, {"FLOAT32", 0}, {"INT32", 2}, {"UINT8", 3}, {"INT64", 4}, {"STRING", 5},
    {"BOOL", 6}, {"INT16", 7}, {"COMPLEX64", 8}, {"INT8", 9}, {"FLOAT16", 1}, {"FLOAT64", 10},
    {"COMPLEX128", 11}, {"UINT64", 12}, {"RESOURCE", 13}, {"VARIANT", 14}, {"UINT32", 15},
    {"UINT16", 16}, {"INT4", 17}, {"BFLOAT16", 18}, {"INT2", 19}, {"UINT4", 20},
    {"FLOAT8_E4M3FN", 21}, {"FLOAT8_E5M2", 22},
    // clang-format on
});

inline Shape shape_of(const TfLiteTensor& tensor) {
  const std::span<const int> extents = items_of(tensor.dims);
  return {extents.begin(), extents.end()};
}

inline bool has_shape(const TfLiteTensor& tensor, const Shape& shape) {
  return std::ranges::equal(items_of(tensor.dims), shape);
}

/// A shape as LiteRT holds it, in 32-bit extents.
inline OwnedArray<int> make_dims(const Shape& shape) {
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent > INT32_MAX; })) {
    throw Error(Error::Kind::limit, "a tensor has an extent above 2^31, which LiteRT can't hold");
  }
  return make_array<int>(shape);
}

}  // namespace falconet::interop
