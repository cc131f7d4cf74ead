#pragma once

// The parts of an ONNX file that matter for running it. Names point into the file's bytes.

#include <tuple>

#include "falconet/error.hpp"
#include "formats/onnx/reader/tensor_reader.hpp"

namespace falconet::onnx {

using Names = std::vector<std::string_view>;

struct ValueInfo {
  std::string_view name;
  /// "tensor", or what else the value is declared as, such as "sequence".
  std::string_view kind = "tensor";
  /// 0 where it isn't declared.
  int64_t data_type = 0;
  std::optional<Shape> shape;
  /// The `dim_param` of each dimension, which may be empty.
  Names dimension_names;
};

struct NodeProto {
  std::string_view name;
  std::string_view domain;
  std::string_view type;
  std::string_view overload;
  /// An empty name leaves an optional input or output out.
  Names inputs;
  Names outputs;
  std::vector<Attribute> attributes;
};

struct GraphProto {
  /// Without those that have an initialiser.
  std::vector<ValueInfo> inputs;
  /// Those that have one, which is their default value.
  std::vector<ValueInfo> optional_inputs;
  std::vector<ValueInfo> outputs;
  std::vector<NamedLiteral> initialisers;
  /// In an order in which they can run.
  std::vector<NodeProto> nodes;
  /// What it or its subgraphs read from the graphs around it.
  Names captures;
};

/// The version that is imported of each domain.
using Opsets = std::map<std::string_view, int>;

struct FunctionProto {
  GraphProto body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct ModelProto {
  int64_t ir_version = 0;
  GraphProto graph;
  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, FunctionProto>
      functions;
  std::map<std::string, Bytes> external_files;
  /// The elements of all tensors in the file.
  int64_t parameters = 0;
  /// Set if a tensor has a type that isn't supported, and was left empty. It is kept for later,
  /// since the operators that use such types tell a user more.
  std::optional<Error> refusal;

  /// The local function that a node calls, or null.
  const FunctionProto* callee(const NodeProto& node) const {
    const auto found = functions.find({node.domain, node.type, node.overload});
    return found == functions.end() ? nullptr : &found->second;
  }
};

/// `path` is that of the file, for finding its external data, or is empty.
ModelProto read_model(const Bytes& file, const std::filesystem::path& path);

/// Brings a graph as it is in the file to what GraphProto promises. Its subgraphs come first.
void arrange(GraphProto& graph);

/// The node's name or, if it has none, that of its first output.
std::string_view label_of(const NodeProto& node);

}  // namespace falconet::onnx
