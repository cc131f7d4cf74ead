// Map, by way of the ScalarInterpreter.

#include <algorithm>

#include "backends/reference/kernels.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::reference {
namespace {

/// Handles a Map's broadcasting. It merges adjacent axes wherever every input keeps a constant
/// stride across them, and calls the interpreter for each stretch of the innermost axis.
class MapKernel {
 public:
  explicit MapKernel(const Node& node)
      : interpreter_(node.as<ops::Map>()->expression),
        instructions_(std::ssize(node.as<ops::Map>()->expression)),
        inputs_(node.inputs.size()),
        result_bytes_(static_cast<int64_t>(size_of(node.outputs[0].dtype()))) {
    for (const Value& input : node.inputs) {
      input_bytes_.push_back(static_cast<int64_t>(size_of(input.dtype())));
    }
    merge_axes(node);
  }

  size_t scratch_size() const { return pointers_size() + interpreter_.scratch_size(); }

  size_t table_bytes() const {
    return instructions_ * sizeof(ops::Instruction) + heap_bytes(input_bytes_, extents_, strides_);
  }

  void operator()(const Buffers& buffers) const {
    auto* sources = reinterpret_cast<const std::byte**>(buffers.scratch);
    std::copy_n(buffers.inputs, inputs_, sources);
    std::byte* target = buffers.outputs[0];
    Pacer pacer;
    walk(extents_.size() - 1, sources, target, buffers.scratch + pointers_size(), pacer);
  }

 private:
  /// The most elements that are computed between checks for cancellation.
  static constexpr int64_t max_stretch = 8192;

  /// Each has the room of an int64, so that what follows is aligned on 32-bit processors too.
  size_t pointers_size() const { return inputs_ * sizeof(int64_t); }

  void merge_axes(const Node& node) {
    const Shape& shape = node.outputs[0].shape();
    std::vector<Shape> input_strides;
    for (const Value& input : node.inputs) {
      input_strides.push_back(broadcast_strides(input.shape(), shape));
    }
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      bool continues = !extents_.empty();
      for (size_t i = 0; continues && i < inputs_; ++i) {
        continues =
            input_strides[i][axis] == strides_[strides_.size() - inputs_ + i] * extents_.back();
      }
      if (continues) {
        extents_.back() *= shape[axis];
      } else {
        extents_.push_back(shape[axis]);
        for (const Shape& of_input : input_strides) strides_.push_back(of_input[axis]);
      }
    }
    if (extents_.empty()) {
      extents_.push_back(1);
      strides_.assign(inputs_, 0);
    }
  }

  /// Computes everything within `axis`, where 0 is the innermost. It leaves `sources` as it found
  /// them, and moves `target` past what it writes.
  void walk(size_t axis, const std::byte** sources, std::byte*& target, std::byte* scratch,
            Pacer& pacer) const {
    const int64_t* strides = strides_.data() + axis * inputs_;
    const auto advance = [&](int64_t positions) {
      for (size_t i = 0; i < inputs_; ++i) sources[i] += positions * strides[i] * input_bytes_[i];
    };
    for (int64_t position = 0; position < extents_[axis];) {
      const int64_t count = axis == 0 ? std::min(max_stretch, extents_[0] - position) : 1;
      if (axis == 0) {
        interpreter_.run(sources, strides, target, count, scratch);
        target += count * result_bytes_;
        pacer.advance(count * instructions_);
      } else {
        walk(axis - 1, sources, target, scratch, pacer);
      }
      advance(count);
      position += count;
    }
    advance(-extents_[axis]);
  }

  ops::ScalarInterpreter interpreter_;
  int64_t instructions_;
  size_t inputs_;
  int64_t result_bytes_;
  Shape input_bytes_;
  /// The merged axes, innermost first, and each input's stride along each of them.
  Shape extents_;
  Shape strides_;
};

}  // namespace

PreparedKernel map(const Node& node) {
  MapKernel kernel(node);
  const size_t scratch_size = kernel.scratch_size();
  const size_t table_bytes = kernel.table_bytes();
  return {std::move(kernel), scratch_size, table_bytes};
}

}  // namespace falconet::reference
