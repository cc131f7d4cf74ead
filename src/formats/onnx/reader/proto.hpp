#pragma once

// The parts of an ONNX file that matter for running it. The structs are named after the messages of
// onnx.proto, and their string_views point into the file's bytes.

#include <tuple>

#include "falconet/error.hpp"
#include "formats/onnx/reader/tensor_reader.hpp"

namespace falconet::onnx {

using Names = std::vector<std::string_view>;

struct ValueInfo {
  std::string_view name;
  /// "tensor", or what else the value is declared as, such as "sequence".
  std::string_view kind = "tensor";
  /// A TensorProto.DataType code, or 0 if none is declared.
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
  /// The inputs that have no initialiser.
  std::vector<ValueInfo> inputs;
  /// The inputs that have an initialiser, which is their default value.
  std::vector<ValueInfo> optional_inputs;
  std::vector<ValueInfo> outputs;
  std::vector<NamedLiteral> initialisers;
  /// In topological order.
  std::vector<NodeProto> nodes;
  /// The names that this graph or its subgraphs read from enclosing graphs.
  Names captures;
  /// For some tensors, the initialisers that hold their scale and zero point.
  std::map<std::string_view, std::pair<std::string_view, std::string_view>> annotations;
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
  /// Set if a tensor has an unsupported type, and was left empty. The error is thrown later, since
  /// a list of the unsupported operators, if there are any, tells the user more.
  std::optional<Error> refusal;

  /// The local function that a node calls, or null.
  const FunctionProto* callee(const NodeProto& node) const {
    const auto found = functions.find({node.domain, node.type, node.overload});
    return found == functions.end() ? nullptr : &found->second;
  }
};

/// `path` is that of the file, for finding its external data, or is empty if that is in `external`.
ModelProto read_model(const Bytes& file, const std::filesystem::path& path,
                      const std::map<std::string, Bytes>& external);

/// Sorts a graph's nodes topologically, and fills in `optional_inputs` and `captures`. It must have
/// been called on the graph's subgraphs already.
void sort_and_find_captures(GraphProto& graph);

/// The node's name or, if it has none, that of its first output.
std::string_view label_of(const NodeProto& node);

}  // namespace falconet::onnx
