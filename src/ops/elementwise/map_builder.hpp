#pragma once

#include "ops/elementwise/elementwise.hpp"

namespace falconet::ops {

/// Writes one Map of several instructions. Each call gives the position of the one that it adds.
class MapBuilder {
 public:
  explicit MapBuilder(Graph& graph) : graph_(graph) { map_.expression.reserve(4); }

  /// The raw elements of a value. A constant of one element becomes a literal.
  int read(Value value);
  int literal(double number, DType dtype);
  /// `dtype` matters to `cast` and `quantise` alone.
  int add(Scalar op, std::array<int, 3> operands, DType dtype = DType::float32);

  /// Adds the Map, whose result is the last instruction's. Call it once.
  Value finish(SharedQuantisation quantisation = nullptr);

 private:
  int append(const Instruction& instruction);
  int literal_at(const void* element, DType dtype);

  Graph& graph_;
  Map map_;
  Values inputs_;
};

}  // namespace falconet::ops
