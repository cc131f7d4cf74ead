#include "formats/onnx/export/draft.hpp"

#include <array>

namespace falconet::onnx::writer {
namespace {

template <class Number, class Store>
Term constant_of(const std::vector<Number>& numbers, Type type, Store store) {
  const Bytes bytes = Bytes::allocate(type.byte_size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) store(bytes.data(), type.dtype, i, numbers[i]);
  return {"constant", std::move(type), Constant::stored(bytes)};
}

}  // namespace

std::string Names::take(const std::string& wish) {
  std::string name = wish;
  while (!counts_.emplace(name, 1).second) name = text("{}_{}", wish, ++counts_[wish]);
  return name;
}

Terms Draft::add(std::string type, Terms operands, Attributes attributes, int results) {
  // A layer's own name is kept for the node that does its work.
  const bool is_glue = type == "Transpose" || type.ends_with("izeLinear");
  const std::string wish = layer.empty()                       ? type
                           : is_glue && !layer.ends_with(type) ? text("{}/{}", layer, type)
                                                               : layer;
  while (!operands.empty() && !operands.back()) operands.pop_back();
  DraftNode node{layer, std::move(type), std::move(operands), std::move(attributes), {}};
  Terms terms;
  for (int i = 0; i < results; ++i) terms.push_back({node.outputs.emplace_back(names.take(wish))});
  node.name = node.outputs.front();
  nodes.push_back(std::move(node));
  return terms;
}

Term Draft::add(std::string type, Terms operands, Attributes attributes) {
  return add(std::move(type), std::move(operands), std::move(attributes), 1).front();
}

Term Draft::cast(Term x, DType dtype) {
  return add("Cast", {std::move(x)}, {{"to", code_of(dtype)}});
}

Term Draft::reshape(Term x, const Shape& shape) {
  return add("Reshape", {std::move(x), list(shape)});
}

Term integers(const std::vector<int64_t>& numbers, Type type) {
  return constant_of(numbers, std::move(type), store_integer);
}

Term reals(const std::vector<double>& numbers, Type type) {
  return constant_of(numbers, std::move(type), store_real);
}

Term scalar(double number, DType dtype) { return reals({number}, {dtype, {}}); }

Term list(const std::vector<int64_t>& numbers) {
  return integers(numbers, {DType::int64, {std::ssize(numbers)}});
}

int64_t code_of(DType dtype) {
  // In the order of DType.
  constexpr std::array codes{1, 10, 16, 11, 9, 3, 2, 5, 4, 6, 12, 7, 13, 14};
  return codes.at(static_cast<size_t>(dtype));
}

}  // namespace falconet::onnx::writer
