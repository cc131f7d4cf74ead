#pragma once

#include "backends/cpu/elementwise/vector_program.hpp"
#include "backends/cpu/step_builder.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::cpu {

/// A few ranges of memory that are worth prefetching. Any beyond its capacity are left out.
class MemoryStreams {
 public:
  void add(std::span<const std::byte> stream) {
    if (size_ < streams_.size()) streams_[size_++] = stream;
  }

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  std::span<const std::byte> operator[](size_t index) const { return streams_[index]; }

 private:
  std::array<std::span<const std::byte>, 6> streams_;
  size_t size_ = 0;
};

/// Computes any range of a Map's result, as a step of its own or as another kernel's epilogue.
class MapRunner {
 public:
  /// `inputs` are the types that the expression reads. They broadcast to `shape`.
  MapRunner(const ops::Expression& expression, const std::vector<Type>& inputs, const Shape& shape,
            Isa isa);

  size_t scratch_size() const { return scratch_size_; }

  /// The heap memory that it holds.
  size_t table_bytes() const { return table_bytes_; }

  /// The estimated time for one element.
  double nanoseconds() const { return nanoseconds_; }

  /// Computes the elements in `range`, and writes the first of them at `output`. Each of `inputs`
  /// points to the start of its tensor. If `tile` isn't null, it replaces input 0 and holds only
  /// the elements in `range`.
  void run(const std::byte* const* inputs, IndexRange range, std::byte* output, std::byte* scratch,
           const std::byte* tile = nullptr) const;

  /// Lists what a call of `run` with a tile will read and write.
  void add_streams(const std::byte* const* inputs, IndexRange range, const std::byte* output,
                   MemoryStreams& streams) const;

 private:
  /// How an input is broadcast to the result's shape. Neighbouring axes are merged where they can
  /// be, and the innermost comes first.
  struct InputAccess {
    size_t element_size = 0;
    Shape extents;
    Shape strides;
    /// The offset in scratch memory at which a block of it is made dense, if it has more than one
    /// axis.
    size_t buffer_at = 0;
  };

  /// Returns the input's elements for `range`, and sets `stride` to 0 or 1. They are copied into
  /// `buffer` unless they lie in one row.
  const std::byte* gather(const InputAccess& access, const std::byte* input, IndexRange range,
                          std::byte* buffer, int64_t& stride) const;

  const MapKernels& kernels_;
  std::vector<InputAccess> inputs_;
  size_t output_size_;
  /// Exactly one of these three does the arithmetic: a lookup table, SIMD passes, or the scalar
  /// interpreter.
  std::vector<uint8_t> table_;
  std::optional<VectorProgram> vector_;
  std::optional<ops::ScalarInterpreter> scalar_;
  size_t arithmetic_at_ = 0;
  size_t scratch_size_ = 0;
  size_t table_bytes_ = 0;
  double nanoseconds_ = 0;
};

}  // namespace falconet::cpu
