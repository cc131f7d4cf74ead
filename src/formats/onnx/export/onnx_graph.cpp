#include "formats/onnx/export/onnx_graph.hpp"

#include <algorithm>
#include <array>

namespace falconet::onnx::writer {
namespace {

template <class Number, class Store>
OnnxValue constant_of(const std::vector<Number>& numbers, Type type, Store store) {
  const Bytes bytes = Bytes::allocate(type.byte_size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) store(bytes.data(), type.dtype, i, numbers[i]);
  return {"constant", std::move(type), Constant::stored(bytes)};
}

}  // namespace

std::string UniqueNames::take(const std::string& preferred) {
  std::string name = preferred;
  while (!counts_.emplace(name, 1).second) name = text("{}_{}", preferred, ++counts_[preferred]);
  return name;
}

OnnxValues OnnxGraph::add(std::string type, OnnxValues operands, OnnxAttributes attributes,
                          int results) {
  // A layer's own name is kept for the node that does its work. The Transposes, QuantizeLinears and
  // DequantizeLinears around that node get a suffix.
  const bool is_glue = type == "Transpose" || type.ends_with("izeLinear");
  const std::string preferred = layer.empty()                       ? type
                                : is_glue && !layer.ends_with(type) ? text("{}/{}", layer, type)
                                                                    : layer;
  while (!operands.empty() && !operands.back()) operands.pop_back();
  OnnxNode node{layer, std::move(type), std::move(operands), std::move(attributes), {}};
  OnnxValues outputs;
  for (int i = 0; i < results; ++i) {
    outputs.push_back({node.outputs.emplace_back(names.take(preferred))});
  }
  node.name = node.outputs.front();
  nodes.push_back(std::move(node));
  return outputs;
}

OnnxValue OnnxGraph::add(std::string type, OnnxValues operands, OnnxAttributes attributes) {
  return add(std::move(type), std::move(operands), std::move(attributes), 1).front();
}

OnnxValue OnnxGraph::cast(OnnxValue x, DType dtype) {
  return add("Cast", {std::move(x)}, {{"to", code_of(dtype)}});
}

OnnxValue OnnxGraph::reshape(OnnxValue x, const SymShape& shape) {
  // A single open extent can be -1, which spares the nodes that would compute it.
  SymShape extents = shape;
  if (std::ranges::count_if(extents, &SymInt::is_symbolic) == 1) {
    *std::ranges::find_if(extents, &SymInt::is_symbolic) = -1;
  }
  return add("Reshape", {std::move(x), sym_vector(extents)});
}

OnnxValue integers(const std::vector<int64_t>& numbers, Type type) {
  return constant_of(numbers, std::move(type), store_integer);
}

OnnxValue reals(const std::vector<double>& numbers, Type type) {
  return constant_of(numbers, std::move(type), store_real);
}

OnnxValue scalar(double number, DType dtype) { return reals({number}, {dtype, {}}); }

OnnxValue int64_vector(const std::vector<int64_t>& numbers) {
  return integers(numbers, {DType::int64, {std::ssize(numbers)}});
}

int64_t code_of(DType dtype) {
  // In the order of DType.
  constexpr std::array codes{1, 10, 16, 11, 9, 3, 2, 5, 4, 6, 12, 7, 13, 14};
  return codes.at(static_cast<size_t>(dtype));
}

}  // namespace falconet::onnx::writer
