#pragma once

// An ONNX graph in memory, as the exporter builds it before serialising it.

#include <map>
#include <variant>

#include "ir/graph.hpp"

namespace falconet::onnx::writer {

/// An operand of an OnnxNode: a graph input, a node's output, or a constant. A constant's name is
/// provisional until serialising makes it unique. A default-constructed OnnxValue is an optional
/// input that is left out.
struct OnnxValue {
  std::string name;
  /// Set for constants, and for the graph's inputs and outputs.
  Type type;
  SharedConstant constant;

  explicit operator bool() const { return constant || !name.empty(); }
};

using OnnxValues = std::vector<OnnxValue>;
using OnnxAttributes = std::map<std::string, std::variant<int64_t, std::string, Shape>>;

struct OnnxNode {
  /// The layer of the original model that it came from.
  std::string layer;
  std::string type;
  OnnxValues inputs;
  OnnxAttributes attributes;
  std::vector<std::string> outputs;
  std::string name;
};

/// Makes the names of values unique.
class UniqueNames {
 public:
  /// Returns `preferred`, with a number appended if that name is taken.
  std::string take(const std::string& preferred);

 private:
  /// How often each name has been asked for.
  std::map<std::string, int> counts_;
};

struct OnnxGraph {
  OnnxValues inputs;
  OnnxValues outputs;
  std::vector<OnnxNode> nodes;
  UniqueNames names;
  /// The oldest opset, from 18 on, that has every operator used, so that most runtimes can read the
  /// file.
  int opset = 18;
  /// Given to each node that is added.
  std::string layer;
  /// The formulas and the trace's variables that have been written, each as an int64[1], by index.
  std::map<int, OnnxValue> formulas;
  std::map<int, OnnxValue> variables;

  /// These append a node of the operator `type`, and return its outputs.
  OnnxValues add(std::string type, OnnxValues operands, OnnxAttributes attributes, int results);
  OnnxValue add(std::string type, OnnxValues operands, OnnxAttributes attributes = {});
  OnnxValue cast(OnnxValue x, DType dtype);
  OnnxValue reshape(OnnxValue x, const SymShape& shape);
  /// An int64 vector of numbers that may have formulas, and one such number with rank 0. The nodes
  /// that compute them from the inputs' shapes are added once. They are defined in formulas.cpp.
  OnnxValue sym_vector(const SymShape& numbers);
  OnnxValue sym_scalar(SymInt number);
  /// The int64 vector 0, 1, ... count - 1.
  OnnxValue range(SymInt count);
  void need_opset(int version) { opset = std::max(opset, version); }
};

/// These make constants, from a number for each element. `int64_vector` makes one of rank 1.
OnnxValue integers(const std::vector<int64_t>& numbers, Type type);
OnnxValue reals(const std::vector<double>& numbers, Type type);
OnnxValue scalar(double number, DType dtype);
OnnxValue int64_vector(const std::vector<int64_t>& numbers);

/// The number of a type in TensorProto.DataType.
int64_t code_of(DType dtype);

}  // namespace falconet::onnx::writer
