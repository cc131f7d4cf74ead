#pragma once

// The table of ONNX operators, and what the translation of one operator works with. Operators are
// grouped in families, and each family is a file that defines one table:
//
//   OperatorTable activation_operators() {
//     return {{"Relu", [](const LayerContext& layer) { return ops::relu(layer.input(0)); }}};
//   }
//
// That function is declared below, and listed with its domain in operators.cpp. A node of the ONNX
// file is called a layer here, to tell it from the nodes of Falconet's Graph that it becomes.

#include <map>

#include "formats/onnx/reader/attributes.hpp"
#include "ir/graph.hpp"

namespace falconet::onnx {

/// The parts of a layer that don't depend on the input shapes. They are read once, on import.
struct LayerDeclaration {
  std::vector<Attribute> attributes;
  int opset = 0;
  /// For each output, whether the file names it. An empty name leaves an optional output out.
  std::vector<bool> wanted;
  /// For each input, 4 or 2 if it is a constant stored as int4, int2 or the like, and otherwise 0.
  std::vector<int> sub_byte_bits;
};

/// What a translation is given: a layer's attributes, and its inputs as Values with known shapes.
/// It corresponds to ONNX Runtime's OpKernelInfo and OpKernelContext together, except that a
/// translation adds nodes to `graph` rather than computing anything.
class LayerContext : public Attributes {
 public:
  LayerContext(const LayerDeclaration& declaration, Graph& into, const Values& operands)
      : Attributes(declaration.attributes),
        graph(into),
        inputs(operands),
        opset(declaration.opset),
        declaration_(declaration) {}

  Graph& graph;
  const Values& inputs;
  /// The version of the operator's domain that the model imports.
  const int opset;

  /// The input at that position. An optional input that is left out gives an absent Value, which
  /// converts to false.
  Value input(size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }

  /// 4 or 2 for a constant input that the file stores in so few bits, and otherwise 0. The reader
  /// has widened such an input to 8 bits, so its DType doesn't tell.
  int sub_byte_bits(size_t index) const {
    return index < declaration_.sub_byte_bits.size() ? declaration_.sub_byte_bits[index] : 0;
  }

  int64_t output_count() const { return std::ssize(declaration_.wanted); }
  /// Whether the file asks for that output. A translation may omit one that it doesn't ask for.
  bool wants_output(size_t output) const {
    return output < declaration_.wanted.size() && declaration_.wanted[output];
  }

  /// A list of integers that older opsets give as an attribute, and newer ones as an input, such as
  /// Squeeze's axes. It is empty if the layer has neither.
  std::vector<int64_t> input_or_attribute(size_t index, std::string_view attribute) const {
    return input(index) ? input(index).integers() : integers(attribute);
  }

  /// The same for extents and positions, which keep their formulas.
  SymShape extents(size_t index, std::string_view attribute) const {
    return input(index) ? input(index).sym_integers() : SymShape(integers(attribute));
  }

 private:
  const LayerDeclaration& declaration_;
};

/// One operator's row in a table: its name, and the function that translates it in every opset. The
/// function returns one Value or several. Any beyond the layer's outputs are dropped.
struct OperatorEntry {
  OperatorEntry(std::string_view type, Value (*translation)(const LayerContext&))
      : name(type), single_output(translation) {}
  OperatorEntry(std::string_view type, Values (*translation)(const LayerContext&))
      : name(type), multiple_outputs(translation) {}

  Values operator()(const LayerContext& layer) const {
    return single_output ? Values{single_output(layer)} : multiple_outputs(layer);
  }

  std::string_view name;
  /// Exactly one of these two is set.
  Value (*single_output)(const LayerContext&) = nullptr;
  Values (*multiple_outputs)(const LayerContext&) = nullptr;
};

/// Calls an entry's translation, and gives a result for each of the layer's outputs.
Values translate(const OperatorEntry& entry, const LayerContext& layer);

using OperatorTable = std::vector<OperatorEntry>;

// The families in tensor/: general tensor operators.
OperatorTable elementwise_operators();
OperatorTable experimental_operators();
OperatorTable indexing_operators();
OperatorTable linear_algebra_operators();
OperatorTable matmul_operators();
OperatorTable movement_operators();
OperatorTable random_operators();
OperatorTable reduction_operators();
OperatorTable selection_operators();
OperatorTable sequence_operators();
OperatorTable shape_operators();
OperatorTable signal_operators();
OperatorTable tf_idf_operators();

// The families in nn/: neural-network layers.
OperatorTable activation_operators();
OperatorTable attention_operators();
OperatorTable convolution_operators();
OperatorTable grid_sample_operators();
OperatorTable loss_operators();
OperatorTable normalisation_operators();
OperatorTable pooling_operators();
OperatorTable recurrent_operators();
OperatorTable resize_operators();
OperatorTable roi_operators();

// The families in quantised/: quantised operators.
OperatorTable gguf_operators();
OperatorTable packing_operators();
OperatorTable quantised_operators();

// The families in microsoft/: ONNX Runtime's contrib operators.
OperatorTable microsoft_attention_operators();
OperatorTable microsoft_decoder_operators();
OperatorTable microsoft_fused_operators();
OperatorTable microsoft_quantised_operators();

// The families in ml/: classical machine learning.
OperatorTable microsoft_distance_operators();
OperatorTable ml_feature_operators();
OperatorTable ml_linear_operators();
OperatorTable ml_svm_operators();
OperatorTable ml_tree_operators();

/// Returns null if no table has the operator. The default domain is "".
const OperatorEntry* find_operator(std::string_view domain, std::string_view name);

/// Whether a table has the operator, or it is one of the few that the importer handles itself.
bool is_supported(std::string_view domain, std::string_view name);

/// The last version of a domain whose specification the translations follow.
int newest_opset(std::string_view domain);

/// The sorted names of all operators that can be imported, for each domain.
std::map<std::string, std::vector<std::string>> supported_operators();

}  // namespace falconet::onnx
