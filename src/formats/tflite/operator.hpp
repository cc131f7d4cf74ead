#pragma once

// What the code for one TFLite operator works with. An operator is an OperatorEntry, whose parser
// reads the options once, and returns the Rule that adds its primitives for each set of shapes.

#include <span>

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/table.hpp"
#include "ir/imported_model.hpp"
#include "ops/elementwise/nonlinearity.hpp"

namespace falconet::tflite {

class ModelReader;

/// An operator as the file declares it. It lasts only while its parser runs. An option that the
/// parser neither reads nor passes to `ignore` gives the user a notice.
struct Layer {
  /// Fields are read by their numbers in the schema's table for this operator.
  Table options;
  Bytes custom_options;
  /// Only the Elements are binding: shapes are those of one choice of inputs.
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<Type> intermediates;
  /// For an operator whose options name a subgraph.
  ModelReader* model = nullptr;
  /// Whether the user may resize the model, though the file fixes the first output's extents after
  /// the batch, none of them at 0. An empty result then means that the size doesn't suit the layer.
  bool expects_elements = false;
  /// Set by `named_options`.
  mutable std::optional<NamedOptions> named;

  const Type& output(size_t position = 0) const;
  /// The custom options, read as a FlexBuffers map.
  const NamedOptions& named_options() const;
};

/// The values that a Rule works on.
class Inputs {
 public:
  /// `variables` has, for each input, the state that it was read from, or -1.
  Inputs(const Operands& operands, std::span<const int> variables)
      : operands_(operands), variables_(variables) {}

  /// Absent for an input that is left out, also at the end.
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

/// One value or several.
struct Results {
  Results(Value value) : values{value} {}                  // NOLINT(google-explicit-constructor)
  Results(Values several) : values(std::move(several)) {}  // NOLINT(google-explicit-constructor)

  Values values;
};

/// Each result is then brought to its tensor's declared ElementType by `conform`. So a rule for
/// arithmetic computes on `real` values, and one for movement on the values as they are.
using Rule = std::function<Results(const Inputs&)>;

constexpr int custom_code = 32;

struct OperatorEntry {
  /// The builtin code, or `custom_code` for an operator that goes by its name.
  int code;
  std::string_view name;
  Rule (*parse)(const Layer&);
};

/// The parser of an operator that has no options.
template <auto rule>
Rule plain(const Layer& /*layer*/) {
  return rule;
}

/// The same for one whose options only repeat what its tensors say, such as its output's type.
template <auto rule, int... fields>
Rule ignoring(const Layer& layer) {
  layer.options.ignore({fields...});
  return rule;
}

std::span<const OperatorEntry> audio_operators();
std::span<const OperatorEntry> complex_operators();
std::span<const OperatorEntry> convolution_operators();
std::span<const OperatorEntry> detection_operators();
std::span<const OperatorEntry> elementwise_operators();
std::span<const OperatorEntry> generating_operators();
std::span<const OperatorEntry> hashing_operators();
std::span<const OperatorEntry> indexing_operators();
std::span<const OperatorEntry> movement_operators();
std::span<const OperatorEntry> pooling_operators();
std::span<const OperatorEntry> random_bit_operators();
std::span<const OperatorEntry> recurrent_operators();
std::span<const OperatorEntry> reduction_operators();
std::span<const OperatorEntry> stablehlo_operators();

/// The numbers that x stands for. TFLite's arithmetic ignores a scale on integers above 16 bits.
Value real(Value x);

/// x as a tensor of that ElementType. One of the same DType keeps its bytes, as in TFLite's
/// movement operators. Any other is converted.
Value conform(Value x, const ElementType& element);

/// Like `conform`, but it keeps the numbers that x stands for rather than its bytes.
Value rescale(Value x, const ElementType& element);

/// What to give an op's `output`: the ElementType if it is quantised, and else nothing.
std::optional<ElementType> if_quantised(const ElementType& element);

/// The same bytes as int8, with the same scales and a zero point of 0.
Value as_symmetric_int8(Value weights);

/// The weights of an operator on `x`. Old converters stored a float operator's symmetric int8
/// weights in a uint8 tensor with a zero point of 0, and LiteRT still reads those as int8. With any
/// other zero point, the weights are the unsigned numbers that the schema describes.
Value weights_for(DType x, Value weights);

ops::Nonlinearity activation_of(int code);

/// How an operator with a fused activation ends.
struct Ending {
  Ending(const Layer& layer, int activation_code)
      : element(layer.output()), activation(activation_of(activation_code)) {}

  Value operator()(Value x) const;

  ElementType element;
  ops::Nonlinearity activation;
};

void require_rank(Value x, int rank, std::string_view role);

/// The `count` integers of an input that decides a shape.
Shape integers_of(Value x, int64_t count, std::string_view role);

}  // namespace falconet::tflite
