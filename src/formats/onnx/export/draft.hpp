#pragma once

// An ONNX graph in memory, on its way to a file.

#include <map>
#include <variant>

#include "ir/graph.hpp"

namespace falconet::onnx::writer {

/// An operand: a tensor that an input or a node gives, or a constant, whose name is only a wish.
/// A default one is an optional input that is left out.
struct Term {
  std::string name;
  /// Set for constants, and for the graph's inputs and outputs.
  Type type;
  SharedConstant constant;

  explicit operator bool() const { return constant || !name.empty(); }
};

using Terms = std::vector<Term>;
using Attributes = std::map<std::string, std::variant<int64_t, std::string, Shape>>;

struct DraftNode {
  /// The layer of the original model that it came from.
  std::string layer;
  std::string type;
  Terms inputs;
  Attributes attributes;
  std::vector<std::string> outputs;
  std::string name;
};

/// Hands out each name once.
class Names {
 public:
  /// `wish`, or that with a number after it.
  std::string take(const std::string& wish);

 private:
  /// How often each was asked for.
  std::map<std::string, int> counts_;
};

struct Draft {
  Terms inputs;
  Terms outputs;
  std::vector<DraftNode> nodes;
  Names names;
  /// The oldest that has the operators that are used, so that most runtimes can read the file.
  int opset = 18;
  /// Given to each node that is added.
  std::string layer;

  Terms add(std::string type, Terms operands, Attributes attributes, int results);
  Term add(std::string type, Terms operands, Attributes attributes = {});
  Term cast(Term x, DType dtype);
  Term reshape(Term x, const Shape& shape);
  void need_opset(int version) { opset = std::max(opset, version); }
};

/// Constants with a number for each element. `list` is a vector of int64.
Term integers(const std::vector<int64_t>& numbers, Type type);
Term reals(const std::vector<double>& numbers, Type type);
Term scalar(double number, DType dtype);
Term list(const std::vector<int64_t>& numbers);

/// The number of a type in TensorProto.DataType.
int64_t code_of(DType dtype);

}  // namespace falconet::onnx::writer
