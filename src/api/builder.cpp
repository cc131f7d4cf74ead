// The Builder's bookkeeping: symbols, inputs, outputs and shape inference. The layers are in
// layers_*.cpp.

#include "api/builder.hpp"

#include <algorithm>
#include <atomic>

#include "backends/backend.hpp"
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

Symbol Builder::Impl::new_symbol(SlotInfo slot, TrialShapes trials) {
  Symbol symbol;
  symbol.builder_ = id_;
  symbol.index_ = static_cast<Slot>(region_.slots.size());
  region_.slots.push_back(std::move(slot));
  trials_.push_back(std::move(trials));
  return symbol;
}

ElementType Builder::Impl::element(Symbol x) const { return region_.slots[slot(x)].type; }

Symbol Builder::Impl::input(const TensorInfo& info) {
  check_name(inputs_, info.name, "input");
  TrialShapes trials;
  for (size_t trial = 0; trial < trials.size(); ++trial) {
    trials[trial] = info.shape;
    std::ranges::replace(*trials[trial], -1, trial_extents[trial]);
  }
  const Type type = with_error_context(text("input '{}'", info.name), [&] {
    Type smallest(element_of(info.dtype, info.quantisation), *trials.front());
    smallest.verify();
    return smallest;
  });
  const Symbol symbol = new_symbol({.name = info.name, .type = type}, std::move(trials));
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
  TrialShapes trials;
  trials.fill(values.shape());
  return new_symbol(std::move(slot), std::move(trials));
}

void Builder::Impl::output(const std::string& name, Symbol x) {
  check_name(outputs_, name, "output");
  outputs_.push_back({info(x)});
  outputs_.back().info.name = name;
  region_.outputs.push_back(slot(x));
}

TensorInfo Builder::Impl::info(Symbol x) const {
  const SlotInfo& known = region_.slots[slot(x)];
  TensorInfo info{.name = known.name, .dtype = known.type.dtype};
  if (known.type.quantisation) info.quantisation = *known.type.quantisation;
  int successes = 0;
  for (const std::optional<Shape>& shape : trials_[slot(x)]) {
    if (!shape) continue;
    if (successes++ == 0) info.shape = shape;
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      if (info.shape->at(axis) != (*shape)[axis]) (*info.shape)[axis] = -1;
    }
  }
  // One trial alone doesn't tell a fixed dimension from an open one.
  if (successes == 1) std::ranges::fill(*info.shape, -1);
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

std::vector<Shape> Builder::Impl::shapes_in_trial(const Operator& op, size_t trial) const {
  Graph graph(evaluate);
  Values operands;
  for (const Slot input : op.inputs) {
    Value& operand = operands.emplace_back();
    if (input == no_slot) continue;
    const SlotInfo& known = region_.slots[input];
    require(trials_[input][trial].has_value(), "an operand has no shape in this trial");
    const Type type(known.type.element(), *trials_[input][trial]);
    operand = known.constant ? graph.constant(type, known.constant) : graph.input(type);
  }
  Values states;
  std::vector<Shape> shapes;
  for (const Value result : std::get<Translation>(op.action)({graph, operands, states})) {
    shapes.push_back(result.shape());
  }
  return shapes;
}

std::vector<Builder::Impl::TrialShapes> Builder::Impl::shapes_in_all_trials(const Operator& op,
                                                                            size_t results) const {
  const bool is_fixed = std::ranges::all_of(op.inputs, [&](Slot input) {
    const auto is_first = [&](const auto& shape) { return shape && shape == trials_[input][0]; };
    return input == no_slot || std::ranges::all_of(trials_[input], is_first);
  });
  std::vector<TrialShapes> trials(results);
  std::vector<Shape> shapes;
  for (size_t trial = 0; trial < trial_extents.size(); ++trial) {
    try {
      if (trial == 0 || !is_fixed) shapes = shapes_in_trial(op, trial);
      for (size_t i = 0; i < results; ++i) trials[i][trial] = shapes.at(i);
    } catch (const Error&) {
      // With open dimensions, the layer may suit extents other than those tried, so a session
      // decides.
      if (is_fixed) throw;
    }
  }
  return trials;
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
  std::vector<TrialShapes> trials = with_error_context(text("{} '{}'", kind, op.name), [&] {
    require(!layer.quantisation, "this layer takes no `quantisation`");
    for (const Symbol operand : operands) op.inputs.push_back(operand ? slot(operand) : no_slot);
    return shapes_in_all_trials(op, results.size());
  });
  std::vector<Symbol> symbols;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string name = results.size() == 1 ? op.name : text("{}:{}", op.name, i);
    symbols.push_back(new_symbol({.name = name, .type = {results[i], {}}}, std::move(trials[i])));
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

Symbol Builder::weights(const Tensor& values, const std::optional<Quantisation>& quantisation) {
  return impl_->weights(values, quantisation);
}

void Builder::output(const std::string& name, Symbol x) { impl_->output(name, x); }
Model Builder::build() const { return impl_->build(); }
TensorInfo Builder::info(Symbol x) const { return impl_->info(x); }

}  // namespace falconet
