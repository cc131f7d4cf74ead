// Writes formulas of the open dimensions as int64 arithmetic on the Shape of the graph's inputs.

#include <utility>

#include "formats/onnx/export/onnx_graph.hpp"
#include "ir/shape_trace.hpp"

namespace falconet::onnx::writer {
namespace {

OnnxValue write_formula(OnnxGraph& target, SymInt number);

OnnxValue write_symbol(OnnxGraph& target, int variable) {
  const Polynomial wanted{{{variable}, 1}};
  for (const OnnxValue& input : target.inputs) {
    for (int64_t axis = 0; axis < input.type.rank(); ++axis) {
      const SymInt extent = input.type.shape[axis];
      if (!extent.is_symbolic() || extent.formula()->polynomial != wanted) continue;
      return target.add("Shape", {input}, {{"start", axis}, {"end", axis + 1}});
    }
  }
  unsupported("it uses an open dimension that no input has");
}

/// Whether ONNX has operators for all of the formula's own variables.
bool has_onnx_operators(const Formula& formula) {
  for (const Monomial& term : formula.polynomial) {
    for (const int index : term.variables) {
      const std::string& name = formula.trace->variables()[index].name;
      if (name.size() > 1 && name != max_function) return false;
    }
  }
  return true;
}

OnnxValue write_variable(OnnxGraph& target, const ShapeTrace& trace, int index) {
  OnnxValue& written = target.variables[index];
  if (written) return written;
  const ShapeTrace::Variable variable = trace.variables()[index];
  if (!variable.function) return written = write_symbol(target, index);
  const OnnxValue a = write_formula(target, variable.operands[0]);
  const OnnxValue b = write_formula(target, variable.operands[1]);
  if (variable.name == max_function) return written = target.add("Max", {a, b});
  switch (variable.name.front()) {
    case '+': return written = target.add("Add", {a, b});
    case '-': return written = target.add("Sub", {a, b});
    case '*': return written = target.add("Mul", {a, b});
    case '/': return written = target.add("Div", {a, b});
    default: return written = target.add("Mod", {a, b}, {{"fmod", 1}});
  }
}

OnnxValue write_formula(OnnxGraph& target, SymInt number) {
  // The conversion specialises a formula that can't be written.
  if (!number.is_symbolic() || !has_onnx_operators(*number.formula())) {
    return int64_vector({static_cast<int64_t>(number)});
  }
  OnnxValue& sum = target.formulas[number.formula()->index];
  if (sum) return sum;
  for (const Monomial& term : number.formula()->polynomial) {
    OnnxValue product;
    if (term.coefficient != 1 || term.variables.empty()) product = int64_vector({term.coefficient});
    for (const int index : term.variables) {
      const OnnxValue factor = write_variable(target, *number.formula()->trace, index);
      product = product ? target.add("Mul", {product, factor}) : factor;
    }
    sum = sum ? target.add("Add", {sum, product}) : product;
  }
  return sum;
}

}  // namespace

OnnxValue OnnxGraph::sym_vector(const SymShape& numbers) {
  if (!numbers.is_symbolic()) return int64_vector(numbers);
  // Layers share these nodes, so they take no layer's name.
  std::string reader = std::exchange(layer, "");
  OnnxValues parts;
  for (const SymInt number : numbers) parts.push_back(write_formula(*this, number));
  const OnnxValue all = parts.size() == 1 ? parts.front() : add("Concat", parts, {{"axis", 0}});
  layer = std::move(reader);
  return all;
}

OnnxValue OnnxGraph::sym_scalar(SymInt number) {
  if (!number.is_symbolic()) return integers({number.hint()}, {DType::int64, {}});
  return add("Squeeze", {sym_vector({number})});
}

OnnxValue OnnxGraph::range(SymInt count) {
  return add("Range", {sym_scalar(0), sym_scalar(count), sym_scalar(1)});
}

}  // namespace falconet::onnx::writer
