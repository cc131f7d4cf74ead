// The Builder's bookkeeping: symbols, inputs and outputs. The layers are in layers_*.cpp.

#include "api/builder.hpp"

#include <algorithm>
#include <atomic>

#include "ops/elementwise/quantise.hpp"
#include "runtime/model.hpp"

namespace falconet {
namespace {

constexpr Error::Kind invalid_argument = Error::Kind::invalid_argument;

/// Calls `work`, and puts `context` before the message of any Error. What would be an invalid model
/// in a file becomes an invalid argument, since the caller is making this model.
template <class Work>
auto with_error_context(const std::string& context, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const bool is_invalid = error.kind() == Error::Kind::invalid_model;
    fail(is_invalid ? invalid_argument : error.kind(), "{}: {}", context, error.what());
  }
}

void check_name(const std::vector<Port>& ports, const std::string& name, const char* role) {
  if (name.empty() || std::ranges::any_of(ports, [&](auto& p) { return p.info.name == name; })) {
    fail(invalid_argument, "each {} needs a name of its own, and '{}' isn't one", role, name);
  }
}

}  // namespace

ElementType element_of(DType dtype, const std::optional<Quantisation>& quantisation) {
  if (!quantisation) return {dtype};
  return {dtype, with_error_context("the quantisation", [&] { return share(*quantisation); })};
}

Builder::Impl::Impl() {
  static std::atomic<std::uint64_t> builders;
  id_ = ++builders;
}

Slot Builder::Impl::slot(Symbol x) const {
  if (!x) fail(invalid_argument, "a symbol that is needed was left out");
  if (x.builder_ != id_) fail(invalid_argument, "a symbol belongs to another Builder");
  return x.index_;
}

Symbol Builder::Impl::new_symbol(SlotInfo slot, passes::DeclaredShape shape) {
  Symbol symbol;
  symbol.builder_ = id_;
  symbol.index_ = static_cast<Slot>(region_.slots.size());
  known_.push_back({slot.type.element(), std::move(shape), slot.constant});
  region_.slots.push_back(std::move(slot));
  return symbol;
}

void Builder::Impl::refuse_in_composition(const char* method) const {
  if (!target_) return;
  fail(invalid_argument, "a composition can't call `{}`: it is given inputs, and returns results",
       method);
}

ElementType Builder::Impl::element(Symbol x) const { return region_.slots[slot(x)].type; }

Symbol Builder::Impl::input(const TensorInfo& info) {
  refuse_in_composition("input");
  check_name(inputs_, info.name, "input");
  const Type type = with_error_context(text("input '{}'", info.name), [&] {
    require(info.shape.has_value(), "it needs a shape, with -1 for each open dimension");
    require(info.dimension_names.empty() || info.dimension_names.size() == info.shape->size(),
            "it has {} dimension names for the shape {}", info.dimension_names.size(), *info.shape);
    Shape shape = *info.shape;
    std::ranges::replace(shape, -1, 1);
    Type smallest(element_of(info.dtype, info.quantisation), shape);
    smallest.verify();
    return smallest;
  });
  const Symbol symbol =
      new_symbol({.name = info.name, .type = type}, {info.shape, info.dimension_names});
  region_.inputs.push_back(symbol.index_);
  inputs_.push_back({info});
  return symbol;
}

Symbol Builder::Impl::weights(const Tensor& values,
                              const std::optional<Quantisation>& quantisation) {
  SlotInfo slot{.name = text("weights_{}", region_.slots.size())};
  with_error_context("weights", [&] {
    require(static_cast<bool>(values), "the tensor has no storage");
    slot.type = Type(element_of(values.dtype(), quantisation), values.shape());
    slot.type.verify();
  });
  slot.constant = Constant::stored(Bytes::copy_of(values.data(), values.byte_size()));
  if (target_) return new_symbol(slot.name, target_graph().constant(slot.type, slot.constant));
  return new_symbol(std::move(slot), {values.shape()});
}

void Builder::Impl::output(const std::string& name, Symbol x) {
  refuse_in_composition("output");
  check_name(outputs_, name, "output");
  outputs_.push_back({info(x)});
  outputs_.back().info.name = name;
  region_.outputs.push_back(slot(x));
}

TensorInfo Builder::Impl::info(Symbol x) const {
  TensorInfo info = info_of(slot(x));
  if (target_) info.shape = Shape(target_value(slot(x)).shape());
  fit_dimension_names(info);
  return info;
}

TensorInfo Builder::Impl::element_info(Symbol x) const {
  const TensorInfo info = info_of(slot(x));
  return {info.name, info.dtype, std::nullopt, info.quantisation};
}

int64_t Builder::Impl::extent(Symbol x, int64_t axis) const {
  return with_error_context("extent", [&]() -> int64_t {
    if (target_) return target_value(slot(x)).dim(axis);
    const std::optional<Shape>& shape = known_[slot(x)].shape.shape;
    return shape ? (*shape)[normalise_axis(axis, static_cast<int>(shape->size()))] : -1;
  });
}

TensorInfo Builder::Impl::info_of(Slot slot) const {
  const SlotInfo& known = region_.slots[slot];
  const passes::DeclaredShape& shape = known_[slot].shape;
  TensorInfo info{known.name, known.type.dtype, shape.shape, {}, shape.dimension_names};
  if (known.type.quantisation) info.quantisation = *known.type.quantisation;
  fit_dimension_names(info);
  return info;
}

Model Builder::Impl::build() const {
  refuse_in_composition("build");
  if (outputs_.empty()) fail(invalid_argument, "the model has no outputs: call `output` first");
  ImportedModel source{.format = "builder",
                       .main = std::make_shared<const Region>(region_),
                       .inputs = inputs_,
                       .outputs = outputs_};
  for (const Operator& op : region_.operators) ++source.operator_counts[op.kind];
  for (const SlotInfo& slot : region_.slots) {
    if (slot.constant) source.parameters += slot.type.size();
  }
  return make_model(std::move(source));
}

std::vector<Symbol> Builder::Impl::add_operator(const std::string& kind, const std::string& name,
                                                const std::vector<Symbol>& operands,
                                                const std::vector<ElementType>& declared,
                                                const MakeTranslation& make_translation) {
  Operator op{.name = name, .kind = kind};
  if (op.name.empty()) op.name = text("{}_{}", kind, region_.operators.size());
  Values values;
  std::vector<LayerResult> results;
  with_error_context(text("{} '{}'", kind, op.name), [&] {
    op.action = make_translation(op.name);
    for (const Symbol operand : operands) op.inputs.push_back(operand ? slot(operand) : no_slot);
    if (target_) {
      values = translate_now(op);
    } else {
      results = infer(op, declared);
    }
  });
  const size_t count = target_ ? values.size() : results.size();
  std::vector<Symbol> symbols;
  for (size_t i = 0; i < count; ++i) {
    const std::string label = count == 1 ? op.name : text("{}:{}", op.name, i);
    if (target_) {
      symbols.push_back(new_symbol(label, values[i]));
    } else {
      symbols.push_back(new_symbol({.name = label, .type = {results[i].element, {}}}, {}));
      known_.back() = std::move(results[i]);
    }
    op.outputs.push_back(symbols.back().index_);
  }
  region_.operators.push_back(std::move(op));
  return symbols;
}

std::vector<Symbol> Builder::Impl::add_many(const char* kind, const std::vector<Symbol>& operands,
                                            const std::vector<ElementType>& results,
                                            const Layer& layer, TranslateMany compute) {
  return add_operator(kind, layer.name, operands, results, [&](const std::string&) -> Translation {
    require(!layer.quantisation, "this layer takes no `quantisation`");
    return [compute = std::move(compute), results](const Operands& given) {
      Values values = compute(given.inputs);
      for (size_t i = 0; i < values.size(); ++i) values[i] = ops::requantise(values[i], results[i]);
      return values;
    };
  });
}

Symbol Builder::Impl::add(const char* kind, const std::vector<Symbol>& operands,
                          const ElementType& result, const Layer& layer, Translate compute) {
  auto one = [compute = std::move(compute), result](const Values& given) {
    return Values{compute(given, result)};
  };
  return add_many(kind, operands, {result}, layer, std::move(one)).front();
}

ElementType Builder::Impl::result_element_type(const char* kind, Symbol x, OutputRange range,
                                               const Layer& layer) const {
  return with_error_context(layer.name.empty() ? kind : text("{} '{}'", kind, layer.name), [&] {
    ElementType like = element(x);
    if (layer.quantisation) {
      require(like.is_quantised(), "its operand isn't quantised: add a `quantise` layer instead");
      return element_of(like.dtype, layer.quantisation);
    }
    require(!like.is_quantised() || (range == OutputRange::within_input && !like.is_per_axis()),
            "its operand is quantised, so give the result's `quantisation`, or `dequantise` first");
    return like;
  });
}

Symbol Builder::Impl::add(const char* kind, const std::vector<Symbol>& operands, OutputRange range,
                          const Layer& layer, Translate compute) {
  const ElementType result =
      result_element_type(kind, operands.empty() ? Symbol{} : operands[0], range, layer);
  return add(kind, operands, result, {layer.name}, std::move(compute));
}

Builder::Builder() : impl_(std::make_unique<Impl>()) {}
Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

Symbol Builder::input(const std::string& name, DType dtype, const Shape& shape,
                      const std::optional<Quantisation>& quantisation) {
  return impl_->input({name, dtype, shape, quantisation});
}

Symbol Builder::declare_input(const TensorInfo& info) { return impl_->input(info); }

Symbol Builder::weights(const Tensor& values, const std::optional<Quantisation>& quantisation) {
  return impl_->weights(values, quantisation);
}

void Builder::output(const std::string& name, Symbol x) { impl_->output(name, x); }
Model Builder::build() const { return impl_->build(); }
TensorInfo Builder::info(Symbol x) const { return impl_->info(x); }
TensorInfo Builder::element_info(Symbol x) const { return impl_->element_info(x); }
int64_t Builder::extent(Symbol x, int64_t axis) const { return impl_->extent(x, axis); }

}  // namespace falconet
