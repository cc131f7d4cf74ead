#pragma once

// How ONNX operators are translated. A family of them is a file that defines one table:
//
//   Rules activation_rules() {
//     return {{"Elu", [](const Site& n) { return ops::elu(n[0], n.real("alpha", 1)); }}};
//   }
//
// The table's function is declared below, and listed with its domain in operators.cpp.

#include <map>

#include "formats/onnx/reader/attributes.hpp"
#include "ir/graph.hpp"

namespace falconet::onnx {

/// What the file says of a node, whatever the shapes.
struct NodeFacts {
  std::vector<Attribute> attributes;
  int opset = 0;
  /// For each output, whether it has a name.
  std::vector<bool> wanted;
  /// For each input, the `narrow_bits` of a constant, and else 0.
  std::vector<int> narrow_bits;
};

/// A node as its translation sees it: its attributes, and its inputs with their shapes.
class Site : public Attributes {
 public:
  Site(const NodeFacts& facts, Graph& into, const Values& operands)
      : Attributes(facts.attributes),
        graph(into),
        inputs(operands),
        opset(facts.opset),
        facts_(facts) {}

  Graph& graph;
  const Values& inputs;
  /// The version of the node's domain that the model imports.
  const int opset;

  /// An input, which is absent if it is left out or lies past the end.
  Value operator[](size_t input) const { return input < inputs.size() ? inputs[input] : Value(); }

  /// 4 or 2 for a constant input that the file holds in so few bits, and else 0.
  int narrow_bits(size_t input) const {
    return input < inputs.size() ? facts_.narrow_bits[input] : 0;
  }

  int64_t output_count() const { return std::ssize(facts_.wanted); }
  /// A translation may leave out, or leave absent, an output that isn't wanted.
  bool wants(size_t output) const { return output < facts_.wanted.size() && facts_.wanted[output]; }

  /// A list that older opsets give as an attribute, and newer ones as an input. Empty if neither.
  std::vector<int64_t> list(size_t input, std::string_view attribute) const {
    return (*this)[input] ? inputs[input].integers() : integers(attribute);
  }

 private:
  const NodeFacts& facts_;
};

/// One operator, in all its versions. Its translation gives one Value, or Values, of which any
/// beyond the node's outputs are dropped.
struct Rule {
  Rule(std::string_view type, Value (*translation)(const Site&)) : name(type), one(translation) {}
  Rule(std::string_view type, Values (*translation)(const Site&)) : name(type), many(translation) {}

  Values operator()(const Site& site) const { return one ? Values{one(site)} : many(site); }

  std::string_view name;
  Value (*one)(const Site&) = nullptr;
  Values (*many)(const Site&) = nullptr;
};

using Rules = std::vector<Rule>;

// The families.
Rules experimental_rules();
Rules gguf_rules();
Rules n_gram_rules();
Rules grid_rules();
Rules linear_algebra_rules();
Rules loss_rules();
Rules packing_rules();
Rules region_rules();
Rules selection_rules();
Rules signal_rules();
Rules activation_rules();
Rules elementwise_rules();
Rules indexing_rules();
Rules movement_rules();
Rules random_rules();
Rules reduction_rules();
Rules sequence_rules();
Rules shape_rules();

// Those of neural-network layers.
Rules attention_rules();
Rules convolution_rules();
Rules matrix_product_rules();
Rules normalisation_rules();
Rules pooling_rules();
Rules quantised_rules();
Rules recurrent_rules();
Rules resize_rules();
Rules microsoft_attention_rules();
Rules microsoft_fused_rules();
Rules microsoft_quantised_rules();
Rules microsoft_decoder_rules();

// Those of classical machine learning.
Rules microsoft_distance_rules();
Rules ml_feature_rules();
Rules ml_linear_rules();
Rules ml_svm_rules();
Rules ml_tree_rules();

/// Null if there is none. The default domain is "".
const Rule* find_rule(std::string_view domain, std::string_view name);

/// Whether it has a rule, or is one of the few that the importer handles itself.
bool is_supported(std::string_view domain, std::string_view name);

/// The last version of a domain whose specification the rules follow.
int newest_opset(std::string_view domain);

/// The names of all operators that can be imported, in order, under their domains.
std::map<std::string, std::vector<std::string>> supported_operators();

}  // namespace falconet::onnx
