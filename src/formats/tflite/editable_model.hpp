#pragma once

// A whole TFLite file as plain structs, which may be changed and written again. Whatever isn't
// changed is kept. runtime/files/editing.hpp gives the form of a Model, and the Model of a form.
//
// Buffers and operator codes have no lists here: a tensor holds its data and an operator its code,
// and writing stores equal ones once. Copies of a form share their Bytes, so replace a tensor's
// `data` rather than write into it. It may be unaligned.

#include <optional>

#include "formats/flat_object.hpp"

namespace falconet::tflite {

/// The schema's TensorType.
enum class TypeCode : std::uint8_t {
  float32 = 0,
  float16 = 1,
  int32 = 2,
  uint8 = 3,
  int64 = 4,
  boolean = 6,
  int16 = 7,
  int8 = 9,
  int4 = 17,
  bfloat16 = 18,
};

/// The index of an optional operand that is left out.
constexpr int no_tensor = -1;

struct EditableQuantisation {
  /// BlockwiseQuantization. `scales` and `zero_points` are tensors of the same subgraph.
  struct Blocks {
    int scales = no_tensor;
    int zero_points = no_tensor;
    int block_size = 0;
    Shape block_shape;
  };

  std::vector<float> scales;
  std::vector<int64_t> zero_points;
  int axis = 0;
  std::optional<Blocks> blocks;
  /// The ranges that a converter recorded. Kernels ignore them.
  std::vector<float> min;
  std::vector<float> max;
};

struct EditableTensor {
  std::string name;
  TypeCode type = TypeCode::float32;
  Shape shape;
  /// `shape` with -1 for each open dimension. It may be empty if there is none.
  Shape shape_signature;
  /// Empty unless the tensor is a constant.
  Bytes data;
  EditableQuantisation quantisation;
  bool is_variable = false;
  /// If set, `data` holds only the elements that this describes.
  std::optional<FlatObject> sparsity;
  /// The table's other fields.
  FlatObject rest;
};

struct EditableOperator {
  /// A BuiltinOperator, and for CUSTOM the operator's name.
  int code = 0;
  std::string custom_code;
  int version = 1;
  /// Indices of the subgraph's tensors, or `no_tensor`.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// The member of the union BuiltinOptions that `options` is, or 0 if there are none.
  int options_type = 0;
  FlatObject options;
  std::vector<int> intermediates;
  Bytes custom_options;
  /// The table's other fields, such as `builtin_options_2`.
  FlatObject rest;
};

struct EditableSubgraph {
  std::vector<EditableTensor> tensors;
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// In the order in which they run.
  std::vector<EditableOperator> operators;
  /// The table's other fields, such as its name.
  FlatObject rest;

  /// Returns the new tensor's index. References to other tensors become invalid.
  int add(EditableTensor tensor);
  /// `wanted` if no tensor has that name, and otherwise `wanted` with a number.
  std::string unused_name(const std::string& wanted) const;
};

struct EditableSignature {
  struct Port {
    std::string name;
    int tensor = 0;
  };

  std::string key;
  int subgraph = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// An entry of the model's metadata, such as "TFLITE_METADATA" or "min_runtime_version".
struct MetadataEntry {
  std::string name;
  Bytes data;
};

/// A file in the zip archive that may follow the FlatBuffer, such as a list of labels.
struct PackedFile {
  /// A file that isn't compressed.
  static PackedFile stored(std::string name, std::string_view contents);

  std::string name;
  /// As it lies in the archive. `method`, `crc` and `size` are the archive's fields.
  Bytes data;
  int method = 0;
  std::uint32_t crc = 0;
  std::uint32_t size = 0;
};

struct EditableModel {
  /// Shares the bytes of `file`, which must be pinned if they are a FileImage. Every index in the
  /// result is in range. Throws Error if the file is damaged, or has a field that is too new to
  /// copy.
  static EditableModel read(const Bytes& file);

  /// The whole file. If it would exceed 2 GB, the weights follow the FlatBuffer.
  Bytes write() const;

  /// Removes the tensors that no operator, port or signature uses, and renumbers the others.
  void remove_unused_tensors();

  /// Removes the operators of a subgraph on which neither its outputs nor any state depends.
  void remove_unused_operators(int subgraph);

  /// Makes a subgraph's lists of inputs and outputs, and its signatures, name `tensor` in place of
  /// `old`. Operators are left as they are.
  void replace_port(int subgraph, int old, int tensor);

  /// The subgraph of a signature, as `Model::signature` names it. That of "" is the first.
  int subgraph_of(std::string_view signature) const;

  std::vector<EditableSubgraph> subgraphs;
  std::vector<EditableSignature> signatures;
  std::vector<MetadataEntry> metadata;
  std::vector<PackedFile> files;
  /// The table's other fields, such as its description.
  FlatObject rest;
};

/// The name that the importer gives to an operator's kind, such as "CONV_2D".
std::string kind_of(const EditableOperator& op);

}  // namespace falconet::tflite
