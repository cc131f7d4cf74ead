#pragma once

#include "backends/cpu/lowering.hpp"
#include "backends/cpu/vector_program.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::cpu {

/// Computes any range of a Map's result, as a step of its own or as another kernel's epilogue.
class MapRunner {
 public:
  /// `inputs` are the types that the expression reads. They broadcast to `shape`.
  MapRunner(const ops::Expression& expression, const std::vector<Type>& inputs, const Shape& shape,
            Isa isa);

  size_t scratch_size() const { return scratch_size_; }

  /// Its heap memory.
  size_t table_bytes() const { return table_bytes_; }

  /// A rough time for one element.
  double nanoseconds() const { return nanoseconds_; }

  /// Writes the elements of `range`, the first of them at `output`. Each of `inputs` points to the
  /// start of its tensor. If there is a `tile`, it holds just those elements of input 0.
  void run(const std::byte* const* inputs, Span range, std::byte* output, std::byte* scratch,
           const std::byte* tile = nullptr) const;

  /// Starts to bring into the cache what `run` with a tile will read and write.
  void fetch(const std::byte* const* inputs, Span range, const std::byte* output) const;

 private:
  /// How an input is read, with neighbouring axes merged, innermost first.
  struct Access {
    size_t element_size = 0;
    Shape extents;
    Shape strides;
    /// Where its elements are gathered, if it has more than one axis.
    size_t buffer_at = 0;
  };

  const std::byte* gather(const Access& access, const std::byte* input, Span range,
                          std::byte* buffer, int64_t& step) const;

  const MapKernels& kernels_;
  std::vector<Access> inputs_;
  size_t output_size_;
  /// One of these three does the arithmetic.
  std::vector<uint8_t> table_;
  std::optional<VectorProgram> vector_;
  std::optional<ops::ScalarInterpreter> scalar_;
  size_t arithmetic_at_ = 0;
  size_t scratch_size_ = 0;
  size_t table_bytes_ = 0;
  double nanoseconds_ = 0;
};

void lower_map(const Node& node, Lowering& lowering);

}  // namespace falconet::cpu
