#pragma once

// What the Builder's layers share: each appends an Operator to a ImportedModel, as an importer
// does.

#include <array>
#include <functional>

#include "falconet/builder.hpp"
#include "ir/imported_model.hpp"

namespace falconet {

/// Whether a layer's results lie within its first operand's range, whose quantisation then suits.
enum class Span : std::uint8_t { kept, changed };

class [[gnu::visibility("hidden")]] Builder::Impl {
 public:
  /// A layer's translation. Its results are then requantised to the layer's Elements, so it needs
  /// `result` only to keep a computation in integers.
  using Compute = std::function<Value(const Values& operands, const ElementType& result)>;
  using ComputeMany = std::function<Values(const Values& operands)>;

  Impl();

  Symbol input(const TensorInfo& info);
  Symbol weights(const Tensor& values, const std::optional<Quantisation>& quantisation);
  void output(const std::string& name, Symbol x);
  Model build() const;
  TensorInfo info(Symbol x) const;

  /// What `x` holds, or Error if it is left out.
  ElementType element(Symbol x) const;

  /// The ElementType that a layer gives, by the rule in the Builder's description.
  ElementType result_like(const char* kind, Symbol x, Span span, const Layer& layer) const;

  /// Adds a layer whose result is like its first operand.
  Symbol add(const char* kind, const std::vector<Symbol>& operands, Span span, const Layer& layer,
             Compute compute);
  /// Adds a layer that settles its own Elements, and so takes no `Layer::quantisation`.
  Symbol add(const char* kind, const std::vector<Symbol>& operands, const ElementType& result,
             const Layer& layer, Compute compute);
  std::vector<Symbol> add_many(const char* kind, const std::vector<Symbol>& operands,
                               const std::vector<ElementType>& results, const Layer& layer,
                               ComputeMany compute);

 private:
  /// There is no algebra of shapes. To learn which dimensions of a result are open, a layer is
  /// tried with each of these as the extent of the inputs' open dimensions.
  static constexpr std::array<int64_t, 5> trial_extents{1, 2, 3, 48, 96};
  /// A tensor's shape in each trial, or none where a layer before it refused that trial.
  using Trials = std::array<std::optional<Shape>, trial_extents.size()>;

  Slot slot(Symbol x) const;
  Symbol new_symbol(SlotInfo slot, Trials trials);
  std::vector<Shape> try_out(const Operator& op, size_t trial) const;
  std::vector<Trials> try_all(const Operator& op, size_t results) const;

  std::uint64_t id_;
  /// Here every slot's `type` holds its ElementType.
  Region region_;
  std::vector<Trials> trials_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

/// The entry of a table that has one for each value of an enum.
template <class Table, class Kind>
const auto& entry_for(const Table& table, Kind kind) {
  const auto index = static_cast<size_t>(kind);
  if (index >= table.size()) fail(Error::Kind::invalid_argument, "there is no kind {}", index);
  return table[index];
}

/// Where an op must be told its result's ElementType.
inline std::optional<ElementType> if_quantised(const ElementType& result) {
  return result.is_quantised() ? std::optional(result) : std::nullopt;
}

/// Throws Error if the quantisation is invalid.
ElementType element_of(DType dtype, const std::optional<Quantisation>& quantisation);

/// The amounts before and after each of `axes` axes, from a list such as ConvOptions::padding.
std::pair<Shape, Shape> before_and_after(const Shape& amounts, int axes);

}  // namespace falconet
