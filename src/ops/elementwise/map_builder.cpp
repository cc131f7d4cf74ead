#include "ops/elementwise/map_builder.hpp"

namespace falconet::ops {

int MapBuilder::append(const Instruction& instruction) {
  map_.expression.push_back(instruction);
  return static_cast<int>(map_.expression.size()) - 1;
}

int MapBuilder::literal_at(const void* element, DType dtype) {
  if (is_float(dtype)) return append({Scalar::literal, dtype, {}, load_real(element, dtype, 0)});
  return append({Scalar::literal, dtype, {}, 0, load_integer(element, dtype, 0)});
}

int MapBuilder::literal(double number, DType dtype) {
  alignas(8) std::array<std::byte, 8> element{};
  store_real(element.data(), dtype, 0, number);
  return literal_at(element.data(), dtype);
}

int MapBuilder::read(Value value) {
  if (map_.shape != value.shape()) map_.shape = broadcast_shapes(map_.shape, value.shape());
  if (value.is_constant() && value.size() == 1) {
    return literal_at(value.bytes().data(), value.dtype());
  }
  for (int i = 0; i < std::ssize(map_.expression); ++i) {
    const Instruction& earlier = map_.expression[i];
    if (earlier.op == Scalar::input && inputs_[earlier.operands[0]] == value) return i;
  }
  inputs_.push_back(value);
  return append({Scalar::input, value.dtype(), {static_cast<int>(inputs_.size()) - 1}});
}

int MapBuilder::add(Scalar op, std::array<int, 3> operands, DType dtype) {
  Instruction instruction{op, dtype, operands};
  instruction.dtype = result_dtype(instruction, map_.expression);
  return append(instruction);
}

Value MapBuilder::finish(SharedQuantisation quantisation) {
  map_.quantisation = std::move(quantisation);
  return graph_.apply(std::move(map_), std::move(inputs_));
}

}  // namespace falconet::ops
