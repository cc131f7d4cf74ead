#pragma once

// A whole ONNX file as plain structs, which may be changed and written again. Each struct keeps the
// fields that it has no member for in `rest`, as they were encoded, so whatever isn't changed is
// kept. runtime/files/editing.hpp gives the form of a Model, and the Model of a form.
//
// Copies of a form share their Bytes, so replace a tensor's `data` rather than write into it. It
// may be unaligned.

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "falconet/tensor.hpp"

namespace falconet::onnx {

/// TensorProto.DataType.
enum class TypeCode : std::uint8_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  bfloat16 = 16,
  uint4 = 21,
  int4 = 22,
};

struct EditableTensor {
  std::string name;
  TypeCode type = TypeCode::float32;
  Shape shape;
  /// The elements as `raw_data` holds them, even if the file has a typed list or external data.
  /// Strings stay in `rest`.
  Bytes data;
  std::string rest;
};

struct EditableGraph;

struct EditableAttribute {
  /// AttributeProto.AttributeType.
  enum class Kind : std::uint8_t {
    undefined = 0,
    real = 1,
    integer = 2,
    string = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    strings = 8,
  };

  static EditableAttribute of_integer(std::string name, int64_t value);
  static EditableAttribute of_real(std::string name, float value);
  static EditableAttribute of_integers(std::string name, std::vector<int64_t> values);

  std::string name;
  Kind kind = Kind::undefined;
  /// A single value is held as a list of one.
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> strings;
  std::vector<EditableTensor> tensors;
  std::vector<EditableGraph> graphs;
  std::string rest;
};

struct EditableNode {
  /// Null if there is none of that name.
  const EditableAttribute* attribute(std::string_view wanted) const;
  int64_t integer(std::string_view wanted, int64_t otherwise) const;
  float real(std::string_view wanted, float otherwise) const;
  /// Adds an attribute, or replaces the one of the same name.
  void set(EditableAttribute given);

  std::string type;
  /// An empty name leaves an optional input or output out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string name;
  std::vector<EditableAttribute> attributes;
  /// Empty for ONNX's own operators, even if the file says "ai.onnx".
  std::string domain;
  std::string rest;
};

/// A ValueInfoProto.
struct EditableValue {
  /// With neither an extent nor a name, nothing is known of it.
  struct Dimension {
    std::optional<int64_t> extent;
    std::string name;
    std::string rest;
  };

  std::string name;
  /// `undefined` if the value has no declared type, or is no tensor.
  TypeCode type = TypeCode::undefined;
  std::optional<std::vector<Dimension>> shape;
  /// The other fields of its TypeProto, such as the type of a sequence.
  std::string rest_of_type;
  std::string rest;
};

struct EditableGraph {
  /// Calls `visit` on this graph, and then on each graph within its nodes, at any depth.
  void for_each_graph(const std::function<void(EditableGraph&)>& visit);

  /// The names of all values and nodes, here and in subgraphs.
  std::set<std::string> names() const;

  /// Puts the nodes in an order in which they can run. One that is valid already is kept.
  void sort();

  /// Removes the nodes, initialisers and value infos on which no output depends, here and in
  /// subgraphs. An input whose default value is removed goes with it.
  void remove_unused();

  /// As in the file, which may not have sorted them.
  std::vector<EditableNode> nodes;
  /// Sparse ones stay in `rest`.
  std::vector<EditableTensor> initialisers;
  /// As in the file, so they may include the names of initialisers.
  std::vector<EditableValue> inputs;
  std::vector<EditableValue> outputs;
  std::vector<EditableValue> value_infos;
  std::string rest;
};

/// The names that a node reads: its inputs, and those that its subgraphs take from outside.
std::vector<std::string> names_read_by(const EditableNode& node);

/// Returns `wanted`, with a number if it is in `taken`, and adds the result to `taken`.
std::string take_name(std::set<std::string>& taken, const std::string& wanted);

struct EditableFunction {
  std::vector<EditableNode> nodes;
  std::string rest;
};

struct EditableModel {
  /// The model's own file under the name "", and its external data by relative path.
  using Files = std::map<std::string, Bytes>;

  /// Shares the bytes of `files`, which must be pinned if they are FileImages. Throws Error if they
  /// are damaged.
  static EditableModel read(const Files& files);

  /// If the file would exceed `inline_limit` bytes, the large tensors go to a second file,
  /// `data_name`. Before IR version 4 every initialiser must also be an input, and this sees to
  /// that.
  Files write(const std::string& data_name, size_t inline_limit = default_inline_limit) const;

  /// Protobuf can't read more than 2 GB, and this leaves room for the graph.
  static constexpr size_t default_inline_limit = size_t{1800} << 20;

  /// Raises `ir_version` to at least `version`. Passing version 4, it takes the initialisers off
  /// the list of inputs, since they would stop being constants.
  void require_ir_version(int64_t version);

  int64_t ir_version = 0;
  /// By domain, which is empty for ONNX's own.
  std::map<std::string, int64_t> opsets;
  EditableGraph graph;
  std::vector<EditableFunction> functions;
  /// `metadata_props`.
  std::map<std::string, std::string> metadata;
  std::string rest;
};

}  // namespace falconet::onnx
