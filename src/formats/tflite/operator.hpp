#pragma once

// What the code for one TFLite operator works with. Each operator is an OperatorEntry in its
// family's table. The entry's parser runs once for each layer when the model is opened, and reads
// the options. It returns a LayerTranslation, which adds the layer's primitives to a Graph for each
// set of input shapes.
//
// Options are read by their field numbers, which count from 0 in the order of the operator's
// options table in TFLite's schema.fbs. A parser's comment lists the fields in that order.

#include <span>

#include "formats/declared_types.hpp"
#include "formats/flatbuffer.hpp"
#include "formats/tflite/custom_options.hpp"
#include "ir/imported_model.hpp"
#include "ops/elementwise/nonlinearity.hpp"

namespace falconet::tflite {

using formats::coerce_to, formats::if_quantised, formats::real_values, formats::rescale,
    formats::Results;

class ModelReader;

/// One operator as the file declares it. It lasts only while its parser runs, so a translation must
/// copy what it needs. An option that the parser neither reads nor passes to `ignore` gives the
/// user a notice.
struct Layer {
  /// The built-in options, such as a Conv2DOptions. If the file has none, every field has its
  /// default.
  Table options;
  Bytes custom_options;
  /// The declared types. Only their element types are binding, since the inputs may be resized.
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<Type> intermediates;
  /// For an operator whose options name a subgraph.
  ModelReader* model = nullptr;
  /// Whether an empty result is an error. It is set where the user may resize the model, and the
  /// file declares the first output as non-empty after its batch axis. An empty result then means
  /// that the new size is too small for the layer.
  bool expects_elements = false;
  /// Whether the second input is weights that the file quantises in blocks. Their type is float32.
  bool has_blockwise_weights = false;
  /// Set by `named_options`.
  mutable std::optional<NamedOptions> named;

  const Type& output(size_t position = 0) const;
  /// The custom options, read as a FlexBuffers map.
  const NamedOptions& named_options() const;
};

/// A layer's inputs as Values with known shapes, which a LayerTranslation works on.
class Inputs {
 public:
  /// `variables` has, for each input, the index of its state if it is a variable tensor, or else
  /// -1.
  Inputs(const Operands& operands, std::span<const int> variables)
      : operands_(operands), variables_(variables) {}

  /// An optional input that is left out gives an absent Value, which converts to false.
  Value operator[](size_t position) const {
    return position < all().size() ? all()[position] : Value();
  }
  const Values& all() const { return operands_.inputs; }
  Graph& graph() const { return operands_.graph; }

  /// Gives an input that is a variable tensor its value for the next run.
  void update(size_t position, Value value) const;

 private:
  const Operands& operands_;
  std::span<const int> variables_;
};

/// Adds a layer's primitives to the graph. The importer then brings each result to its tensor's
/// declared type with `coerce_to`, which quantises a float result if need be. So arithmetic works
/// on `real_values(input)` and returns floats, and data movement works on the inputs as they are.
using LayerTranslation = std::function<Results(const Inputs&)>;

/// BuiltinOperator.CUSTOM
constexpr int custom_code = 32;

/// One operator's row in a table.
struct OperatorEntry {
  /// Its BuiltinOperator code, or `custom_code` for a custom operator, which is found by its name.
  int code;
  std::string_view name;
  LayerTranslation (*parse)(const Layer&);
};

/// The parser of an operator that has no options. `translation` takes `const Inputs&`.
template <auto translation>
LayerTranslation no_options(const Layer& /*layer*/) {
  return translation;
}

/// The parser of an operator whose option `fields` only repeat what its tensors say, such as its
/// output's type.
template <auto translation, int... fields>
LayerTranslation ignoring_options(const Layer& layer) {
  layer.options.ignore({fields...});
  return translation;
}

// The families. Each is a file in operators/, and is listed in operator_table.cpp.
std::span<const OperatorEntry> audio_operators();
std::span<const OperatorEntry> complex_operators();
std::span<const OperatorEntry> convolution_operators();
std::span<const OperatorEntry> detection_operators();
std::span<const OperatorEntry> elementwise_operators();
std::span<const OperatorEntry> creation_operators();
std::span<const OperatorEntry> lsh_projection_operators();
std::span<const OperatorEntry> indexing_operators();
std::span<const OperatorEntry> movement_operators();
std::span<const OperatorEntry> pooling_operators();
std::span<const OperatorEntry> rng_bit_generator_operators();
std::span<const OperatorEntry> recurrent_operators();
std::span<const OperatorEntry> reduction_operators();
std::span<const OperatorEntry> stablehlo_operators();

/// The same bytes as int8, with the same scales and a zero point of 0.
Value as_symmetric_int8(Value weights);

/// Interprets the weights of a layer whose input has the DType `x`. Old converters stored a float
/// layer's symmetric int8 weights in a uint8 tensor with a zero point of 0, and LiteRT still reads
/// those as int8. With any other zero point, the weights are unsigned, as the schema says.
Value weights_for(DType x, Value weights);

/// Converts an ActivationFunctionType code.
ops::Nonlinearity activation_of(int code);

/// The end of a layer that has a `fused_activation_function`. Calling it applies the activation,
/// and converts the result to the type of the layer's output.
struct FusedActivation {
  FusedActivation(const Layer& layer, int activation_code)
      : output_type(layer.output()), function(activation_of(activation_code)) {}

  Value operator()(Value x) const;

  ElementType output_type;
  ops::Nonlinearity function;
};

void require_rank(Value x, int rank, std::string_view role);

/// The values of an input that decides a shape, which must have `count` elements. `role` names it
/// in an error.
SymShape integers_of(Value x, int64_t count, std::string_view role);

}  // namespace falconet::tflite
