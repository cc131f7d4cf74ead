#pragma once

#include "backends/gpu/lowering.hpp"

namespace falconet::gpu {

/// Writes the functions through which a kernel stores its values. They apply any Maps that are
/// fused into it, with every rounding kept:
///
///     void finish(ARGS int index, VALUE value);
///     void finish4(ARGS int index, VALUE4 values);
class Epilogue {
 public:
  /// `dtype` is that of the kernel's own values.
  Epilogue(Dispatch& dispatch, DType dtype, Lowering& lowering);

  /// Whether there are bindings and parameters left for a Map that reads the values as `flowing`.
  bool has_room_for(const Node& map, Value flowing) const;
  void add(const Node& map, Value flowing);

  void store_into(Value result);

 private:
  /// Gives the name of a variable that holds the input's element.
  std::string add_input(Value input, const Shape& shape);

  Dispatch& dispatch_;
  Lowering& lowering_;
  DType first_dtype_;
  std::string current_ = "own";
  int maps_ = 0;
  // The pieces of the function that computes one element, and of its calls.
  std::string arguments_;
  std::string statements_;
  std::string single_inputs_;
  std::string quad_loads_;
  std::array<std::string, 4> lane_inputs_;
};

Refusal refuse_map(const Node& node, const driver::Limits& limits);
void lower_map(const Node& node, Lowering& lowering);

}  // namespace falconet::gpu
