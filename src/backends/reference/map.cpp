#include <algorithm>

#include "backends/reference/routines.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::reference {
namespace {

/// Cuts the result into the longest runs along which each input moves in even steps.
class MapRoutine {
 public:
  explicit MapRoutine(const Node& node)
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
    return instructions_ * sizeof(ops::Instruction) + heap_bytes(input_bytes_, extents_, steps_);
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
  static constexpr int64_t longest_run = 8192;

  size_t pointers_size() const { return inputs_ * sizeof(std::byte*); }

  void merge_axes(const Node& node) {
    const Shape& shape = node.outputs[0].shape();
    std::vector<Shape> strides;
    for (const Value& input : node.inputs) {
      strides.push_back(broadcast_strides(input.shape(), shape));
    }
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      bool continues = !extents_.empty();
      for (size_t i = 0; continues && i < inputs_; ++i) {
        continues = strides[i][axis] == steps_[steps_.size() - inputs_ + i] * extents_.back();
      }
      if (continues) {
        extents_.back() *= shape[axis];
      } else {
        extents_.push_back(shape[axis]);
        for (const Shape& of_input : strides) steps_.push_back(of_input[axis]);
      }
    }
    if (extents_.empty()) {
      extents_.push_back(1);
      steps_.assign(inputs_, 0);
    }
  }

  /// Leaves `sources` as it found them, and moves `target` past what it writes.
  void walk(size_t axis, const std::byte** sources, std::byte*& target, std::byte* scratch,
            Pacer& pacer) const {
    const int64_t* steps = steps_.data() + axis * inputs_;
    const auto advance = [&](int64_t positions) {
      for (size_t i = 0; i < inputs_; ++i) sources[i] += positions * steps[i] * input_bytes_[i];
    };
    for (int64_t position = 0; position < extents_[axis];) {
      const int64_t count = axis == 0 ? std::min(longest_run, extents_[0] - position) : 1;
      if (axis == 0) {
        interpreter_.run(sources, steps, target, count, scratch);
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
  /// Innermost first, with a step for each axis and input.
  Shape extents_;
  Shape steps_;
};

}  // namespace

Routine map(const Node& node) {
  MapRoutine routine(node);
  const size_t scratch_size = routine.scratch_size();
  const size_t table_bytes = routine.table_bytes();
  return {std::move(routine), scratch_size, table_bytes};
}

}  // namespace falconet::reference
