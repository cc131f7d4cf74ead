#pragma once

// Elementwise Maps on the GPU. A Map becomes generated code at the end of the kernel that produces
// its input, or else at the end of map.cl, which does nothing else.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// Generates the functions through which a kernel stores one result, four, or the first `count` of
/// four:
///
///     void finish(ARGS int index, VALUE value);
///     void finish4(ARGS int index, VALUE4 values);
///     void finish_some(ARGS int index, int count, VALUE4 values);
///
/// The macro RESULT_VECTORISED promises `finish_some` that all four exist, and that `index` is a
/// multiple of four.
///
/// They first apply the Maps that are fused into the kernel. Each intermediate result is rounded to
/// its own type, so fusing changes no bits.
class Epilogue {
 public:
  /// `dtype` is the type of the values that the kernel passes to `finish`.
  Epilogue(Dispatch& dispatch, DType dtype, DispatchBuilder& builder);

  /// Whether the dispatch has enough bindings and parameters left to fuse this Map. `chained_input`
  /// is the input of the Map that the kernel, or the Map before it, supplies in a register.
  bool has_room_for(const Node& map, Value chained_input) const;
  /// Fuses a Map after those that were added before. Its other inputs become operands.
  void add(const Node& map, Value chained_input);

  /// Completes the source, and makes `result` the dispatch's output. Call it once, last.
  void store_into(Value result);

 private:
  /// Adds an operand that is broadcast to `shape`. Returns the name of the variable that holds its
  /// element.
  std::string add_input(Value input, const Shape& shape);

  Dispatch& dispatch_;
  DispatchBuilder& builder_;
  DType first_dtype_;
  /// The name of the variable that holds the latest result in the chain.
  std::string current_ = "own";
  int maps_ = 0;
  // Fragments of source: the arguments and the body of `apply`, which computes one element, and the
  // code with which `finish` and `finish4` load those arguments.
  std::string arguments_;
  std::string statements_;
  std::string single_inputs_;
  std::string vec4_loads_;
  std::array<std::string, 4> lane_inputs_;
};

Refusal refuse_map(const Node& node, const driver::Limits& limits);
void lower_map(const Node& node, DispatchBuilder& builder);

}  // namespace falconet::gpu
