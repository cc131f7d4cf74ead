#pragma once

#include "ops/elementwise/elementwise.hpp"

namespace falconet::ops {

/// Builds one Map from several instructions. `read`, `literal` and `add` each return the index of
/// their instruction, which later instructions give as an operand.
class MapBuilder {
 public:
  explicit MapBuilder(Graph& graph) : graph_(graph) { map_.expression.reserve(4); }

  /// Reads a value's raw elements, ignoring any quantisation. A constant of one element becomes a
  /// literal.
  int read(Value value);
  int literal(double number, DType dtype);
  /// `dtype` is the result's type for `cast` and `quantise`. Other operations ignore it.
  int add(Scalar op, std::array<int, 3> operands, DType dtype = DType::float32);

  /// Adds the Map to the graph, with the last instruction as its result. Call it once.
  Value finish(SharedQuantisation quantisation = nullptr);

 private:
  int append(const Instruction& instruction);
  int literal_at(const void* element, DType dtype);

  Graph& graph_;
  Map map_;
  Values inputs_;
};

}  // namespace falconet::ops
