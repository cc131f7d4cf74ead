#pragma once

// What the Builder's layers share. Each layer appends an Operator to an ImportedModel, as an
// importer does.

#include <functional>

#include "falconet/builder.hpp"
#include "ir/imported_model.hpp"
#include "passes/open_dimensions.hpp"

namespace falconet {

/// Whether a layer's results lie within the range of its first operand. If they do, they can keep
/// that operand's quantisation.
enum class OutputRange : std::uint8_t { within_input, unconstrained };

class [[gnu::visibility("hidden")]] Builder::Impl {
 public:
  /// Adds a layer's nodes to a graph. The caller then requantises the results to the layer's
  /// element types, so a function needs `result` only if it can compute in integers.
  using Translate = std::function<Value(const Values& operands, const ElementType& result)>;
  using TranslateMany = std::function<Values(const Values& operands)>;

  Impl();

  Symbol input(const TensorInfo& info);
  Symbol weights(const Tensor& values, const std::optional<Quantisation>& quantisation);
  void output(const std::string& name, Symbol x);
  Model build() const;
  TensorInfo info(Symbol x) const;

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

 private:
  Slot slot(Symbol x) const;
  Symbol new_symbol(SlotInfo slot, passes::DeclaredShape shape);
  TensorInfo info_of(Slot slot) const;
  std::vector<passes::DeclaredShape> result_shapes(const Operator& op, size_t results) const;

  std::uint64_t id_;
  /// The model so far. Each slot's `type` has its element type, and `shapes_` has its shape.
  Region region_;
  std::vector<passes::DeclaredShape> shapes_;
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
