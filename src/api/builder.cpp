// The Builder's bookkeeping: symbols, inputs, outputs and shape inference. The layers are in
// layers_*.cpp.

#include "api/builder.hpp"

#include <algorithm>
#include <atomic>

#include "backends/backend.hpp"
#include "ops/elementwise/quantise.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"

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
  region_.slots.push_back(std::move(slot));
  shapes_.push_back(std::move(shape));
  return symbol;
}

ElementType Builder::Impl::element(Symbol x) const { return region_.slots[slot(x)].type; }

Symbol Builder::Impl::input(const TensorInfo& info) {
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
  return new_symbol(std::move(slot), {values.shape()});
}

void Builder::Impl::output(const std::string& name, Symbol x) {
  check_name(outputs_, name, "output");
  outputs_.push_back({info(x)});
  outputs_.back().info.name = name;
  region_.outputs.push_back(slot(x));
}

TensorInfo Builder::Impl::info(Symbol x) const { return info_of(slot(x)); }

TensorInfo Builder::Impl::info_of(Slot slot) const {
  const SlotInfo& known = region_.slots[slot];
  TensorInfo info{
      known.name, known.type.dtype, shapes_[slot].shape, {}, shapes_[slot].dimension_names};
  if (known.type.quantisation) info.quantisation = *known.type.quantisation;
  fit_dimension_names(info);
  return info;
}

Model Builder::Impl::build() const {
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

std::vector<passes::DeclaredShape> Builder::Impl::result_shapes(const Operator& op,
                                                                size_t results) const {
  // An operand that is given twice is listed once, so that its unnamed dimensions are known to
  // agree.
  std::vector<Slot> slots;
  std::vector<TensorInfo> infos;
  for (const Slot input : op.inputs) {
    if (input == no_slot || std::ranges::count(slots, input) > 0) continue;
    slots.push_back(input);
    infos.push_back(info_of(input));
    if (!infos.back().shape) return std::vector<passes::DeclaredShape>(results);
  }
  const auto shapes_for = [&](const passes::SymbolicInputs& given) {
    Graph graph(evaluate);
    Values operands;
    for (const Slot input : op.inputs) {
      Value& operand = operands.emplace_back();
      if (input == no_slot) continue;
      const SlotInfo& known = region_.slots[input];
      const Type type(known.type.element(),
                      given.shapes[std::ranges::find(slots, input) - slots.begin()]);
      operand = known.constant ? graph.constant(type, known.constant) : graph.input(type);
    }
    Values states;
    std::vector<SymShape> shapes;
    for (const Value result : std::get<Translation>(op.action)({graph, operands, states})) {
      shapes.push_back(result.shape());
    }
    return shapes;
  };
  try {
    return passes::infer_shapes(infos, shapes_for);
  } catch (const Error&) {
    // With open dimensions, the layer may suit extents other than the hints, so a session decides.
    if (std::ranges::all_of(infos, is_fixed)) throw;
    return std::vector<passes::DeclaredShape>(results);
  }
}

std::vector<Symbol> Builder::Impl::add_many(const char* kind, const std::vector<Symbol>& operands,
                                            const std::vector<ElementType>& results,
                                            const Layer& layer, TranslateMany compute) {
  Operator op{.name = layer.name, .kind = kind};
  if (op.name.empty()) op.name = text("{}_{}", kind, region_.operators.size());
  op.action = [compute = std::move(compute), results](const Operands& given) {
    Values values = compute(given.inputs);
    for (size_t i = 0; i < values.size(); ++i) values[i] = ops::requantise(values[i], results[i]);
    return values;
  };
  auto shapes = with_error_context(text("{} '{}'", kind, op.name), [&] {
    require(!layer.quantisation, "this layer takes no `quantisation`");
    for (const Symbol operand : operands) op.inputs.push_back(operand ? slot(operand) : no_slot);
    return result_shapes(op, results.size());
  });
  std::vector<Symbol> symbols;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string name = results.size() == 1 ? op.name : text("{}:{}", op.name, i);
    symbols.push_back(
        new_symbol({.name = name, .type = {results[i], {}}}, std::move(shapes.at(i))));
    op.outputs.push_back(symbols.back().index_);
  }
  region_.operators.push_back(std::move(op));
  return symbols;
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

}  // namespace falconet
