#pragma once

// What the Builder's layers share. Each layer appends an Operator to an ImportedModel, as an
// importer does.

#include <functional>

#include "base/call_context.hpp"
#include "falconet/custom.hpp"
#include "ir/imported_model.hpp"
#include "passes/open_dimensions.hpp"

namespace falconet {

/// Whether a layer's results lie within the range of its first operand. If they do, they can keep
/// that operand's quantisation.
enum class OutputRange : std::uint8_t { within_input, unconstrained };

/// What the Builder knows of a layer's result, or of any other symbol.
struct LayerResult {
  ElementType element;
  passes::DeclaredShape shape;
  /// Set for weights, and for a small tensor that follows from weights and fixed shapes alone.
  SharedConstant contents;
};

/// Stand-ins for an operand that decides a shape, and that only a run computes. They suit a count
/// or a size, Reshape's shape, and a list of axes, in that order.
enum class TrialContents : std::uint8_t { ones, inferred_extent, positions };

class [[gnu::visibility("hidden")]] Builder::Impl {
 public:
  /// Adds a layer's nodes to a graph. The caller then requantises the results to the layer's
  /// element types, so a function needs `result` only if it can compute in integers.
  using Translate = std::function<Value(const Values& operands, const ElementType& result)>;
  using TranslateMany = std::function<Values(const Values& operands)>;

  /// Makes the translation of a layer, given the layer's name.
  using MakeTranslation = std::function<Translation(const std::string& name)>;

  Impl();

  /// Calls a custom operator's composition, with a Builder that adds to the operands' graph.
  static Values compose(const Composition& composition, const CustomLayer& layer,
                        const Operands& operands);

  Symbol input(const TensorInfo& info);
  Symbol weights(const Tensor& values, const std::optional<Quantisation>& quantisation);
  void output(const std::string& name, Symbol x);
  Model build() const;
  TensorInfo info(Symbol x) const;
  TensorInfo element_info(Symbol x) const;
  int64_t extent(Symbol x, int64_t axis) const;

  /// The element type of `x`. Throws Error if `x` is left out.
  ElementType element(Symbol x) const;

  /// The element type of a layer's result, by the rule in the Builder's public description.
  ElementType result_element_type(const char* kind, Symbol x, OutputRange range,
                                  const Layer& layer) const;

  /// Adds a layer whose result has the element type that `result_element_type` gives.
  Symbol add(const char* kind, const std::vector<Symbol>& operands, OutputRange range,
             const Layer& layer, Translate compute);
  /// Adds a layer whose element types are given, and which therefore takes no
  /// `Layer::quantisation`.
  Symbol add(const char* kind, const std::vector<Symbol>& operands, const ElementType& result,
             const Layer& layer, Translate compute);
  std::vector<Symbol> add_many(const char* kind, const std::vector<Symbol>& operands,
                               const std::vector<ElementType>& results, const Layer& layer,
                               TranslateMany compute);
  /// The general form of those. If `declared` is empty, the element types are inferred.
  std::vector<Symbol> add_operator(const std::string& kind, const std::string& name,
                                   const std::vector<Symbol>& operands,
                                   const std::vector<ElementType>& declared,
                                   const MakeTranslation& make_translation);

 private:
  /// What one attempt at inference assumes of the things that only a run shows.
  struct Trial {
    /// The rank of each operand that has none.
    int rank = 0;
    TrialContents contents = TrialContents::ones;
    bool has_read_contents = false;
  };

  /// Where a composition's layers go.
  struct Target {
    /// Null once the composition has returned.
    Graph* graph = nullptr;
    /// One for each slot.
    Values values;
    /// A StageCut can't pass through the application's code, which may be C or Python. So it waits
    /// here while an Error ends the composition.
    std::exception_ptr stage_cut;
  };

  Slot slot(Symbol x) const;
  Symbol new_symbol(SlotInfo slot, passes::DeclaredShape shape);
  TensorInfo info_of(Slot slot) const;
  void refuse_in_composition(const char* method) const;

  // builder_inference.cpp
  std::vector<LayerResult> infer(const Operator& op,
                                 const std::vector<ElementType>& declared) const;
  std::vector<LayerResult> trace(const Operator& op, Trial& trial) const;
  bool has_ranked_operands(const Operator& op) const;
  bool has_fixed_operands(const Operator& op) const;

  // builder_composition.cpp
  Graph& target_graph() const;
  Value target_value(Slot slot) const;
  Symbol new_symbol(std::string name, Value value);
  Values translate_now(const Operator& op);

  std::uint64_t id_;
  /// Null outside a composition.
  std::shared_ptr<Target> target_;
  /// The model so far. Each slot's `type` has its element type, and `known_` has the rest.
  Region region_;
  std::vector<LayerResult> known_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

/// Indexes a table by an enum. Throws Error for a value that is out of range, as a binding may
/// pass.
template <class Table, class Kind>
const auto& entry_for(const Table& table, Kind kind) {
  const auto index = static_cast<size_t>(kind);
  if (index >= table.size()) fail(Error::Kind::invalid_argument, "there is no kind {}", index);
  return table[index];
}

/// The `output` attribute of an op, which is needed only for a quantised result.
inline std::optional<ElementType> if_quantised(const ElementType& result) {
  return result.is_quantised() ? std::optional(result) : std::nullopt;
}

/// Makes an element type. Throws Error if the quantisation is invalid.
ElementType element_of(DType dtype, const std::optional<Quantisation>& quantisation);

/// The amounts before and after each of `axes` axes, from a list such as ConvOptions::padding.
std::pair<Shape, Shape> before_and_after(const Shape& amounts, int axes);

}  // namespace falconet
