#pragma once

#include "formats/onnx/export/draft.hpp"

namespace falconet::ops {
struct Map;
struct Conv;
struct ConvTranspose;
struct MatMul;
struct Pool;
struct Recurrent;
struct Resize;
}  // namespace falconet::ops

namespace falconet::onnx::writer {

/// A node that is being written.
struct Site {
  Draft& draft;
  const Node& node;
  /// What stands for each value that isn't constant, by its id.
  const Terms& terms;

  /// Absent if the node has no such input.
  Value input(size_t index) const {
    return index < node.inputs.size() ? node.inputs[index] : Value();
  }
  Value output() const { return node.outputs.front(); }

  /// The raw elements of a value, which may be absent. `role` ends the name of a constant.
  Term raw(Value value, std::string_view role = "weight") const;
  /// The numbers that a value stands for.
  Term real(Value value, std::string_view role = "weight") const;
  /// Such numbers as the elements of the node's result.
  Term stored(Term numbers) const;
};

Term dequantise_linear(Draft& draft, Term x, const ElementType& element);
Term quantise_linear(Draft& draft, Term x, const ElementType& element);

// Each adds the nodes for an op, and gives its results.

// maps.cpp
Terms write(const Site& n, const ops::Map& op);

// layers.cpp
Terms write(const Site& n, const ops::Conv& op);
Terms write(const Site& n, const ops::ConvTranspose& op);
Terms write(const Site& n, const ops::MatMul& op);
Terms write(const Site& n, const ops::Pool& op);
Terms write(const Site& n, const ops::Recurrent& op);

// resize.cpp
Terms write(const Site& n, const ops::Resize& op);

}  // namespace falconet::onnx::writer
