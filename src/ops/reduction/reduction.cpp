#include "ops/reduction/reduction.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

const char* kind_name(Reduction kind) {
  constexpr std::array names{"sum", "mean", "product", "min", "max", "arg_min", "arg_max"};
  return names.at(static_cast<size_t>(kind));
}

bool is_arg(Reduction kind) { return kind == Reduction::arg_min || kind == Reduction::arg_max; }
bool is_extreme(Reduction kind) { return kind == Reduction::min || kind == Reduction::max; }
bool is_additive(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }

/// Whether x can be summed exactly and requantised into `output`.
bool sums_exactly(const Type& x, const ElementType& output) {
  return x.is_quantised() && !x.is_per_axis() && is_narrow(x.dtype) && output.is_quantised() &&
         !output.is_per_axis();
}

/// Checks the types that Reduce and Pool have in common.
ElementType reduced_element(Reduction kind, const Type& x,
                            const std::optional<ElementType>& output) {
  const bool orders = is_arg(kind) || is_extreme(kind);
  require((is_number(x.dtype) || (orders && x.dtype == DType::boolean)) && !x.is_per_axis(),
          "there is no {} of {}", kind_name(kind), x);
  if (x.is_quantised() && !orders) {
    require(is_additive(kind) && output && sums_exactly(x, *output),
            "the {} of {} has no exact integer form", kind_name(kind), x);
    return *output;
  }
  ElementType element = is_arg(kind) ? ElementType{DType::int64} : x.element();
  require(!output || *output == element, "the {} of {} can't change its type", kind_name(kind), x);
  return element;
}

/// Converts x to a type that Reduce and Pool accept. Sets `output` if the op itself has to
/// requantise.
Value reducible(Reduction kind, Value x, const ElementType& target,
                std::optional<ElementType>& output) {
  output.reset();
  if (is_arg(kind) || is_extreme(kind)) return widened(x.type().is_per_axis() ? dequantise(x) : x);
  if (!is_additive(kind) || !sums_exactly(x.type(), target)) return widened(dequantise(x));
  output = target;
  return x;
}

Reduction reduction_of(Pooling kind) {
  constexpr std::array kinds{Reduction::max, Reduction::mean, Reduction::arg_max};
  return kinds.at(static_cast<size_t>(kind));
}

/// Whether the pool is global: it has one window, which holds the whole input.
bool covers_input(const Pool& op, Value x) {
  if (op.kind == Pooling::arg_max || x.size() == 0 || x.rank() != std::ssize(op.window) + 2) {
    return false;
  }
  for (int axis = 0; axis < std::ssize(op.window); ++axis) {
    const SymWindowAxis& along = op.window[axis];
    const SymInt extent = x.dim(axis + 1);
    const bool counts_padding = !op.counted_padding.empty() && along.size > extent;
    if (along.output_extent(extent) != 1 || along.dilation != 1 || counts_padding ||
        along.size - along.before < extent) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::string Reduce::attributes() const {
  return text("{} {}{}{}", kind_name(kind), axes, last_of_ties ? " last" : "", output_text(output));
}

std::vector<Type> Reduce::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  const Type& x = inputs[0].type();
  expect_axes(*this, axes, inputs[0]);
  Type result(reduced_element(kind, x, output), x.shape);
  for (const int axis : axes) result.shape[axis] = 1;
  require(!is_arg(kind) || (axes.size() == 1 && (x.size() > 0 || result.size() == 0)),
          "{} needs one axis that isn't empty, but has {} of {}", kind_name(kind), axes, x);
  return {std::move(result)};
}

Value reduce(Reduction kind, Value x, const std::vector<int64_t>& axes, bool keep_axes,
             const std::optional<ElementType>& output) {
  const ElementType target = is_arg(kind) ? ElementType{DType::int64} : output.value_or(x.type());
  Reduce op;
  op.kind = kind;
  op.axes = sorted_axes(axes, x.rank());
  Value result = x;
  const auto has_one = [&](int axis) { return x.dim(axis) == 1; };
  if (is_arg(kind) || !std::ranges::all_of(op.axes, has_one)) {
    const Value input = reducible(kind, x, target, op.output);
    result = x.graph().apply(std::move(op), {input});
  }
  result = requantise(result, target);
  return keep_axes ? result : squeeze(result, axes);
}

Value arg_reduce(Reduction kind, Value x, int64_t axis, bool keep_axis, bool last_of_ties) {
  Reduce op;
  op.kind = kind;
  op.axes = {normalise_axis(axis, x.rank())};
  op.last_of_ties = last_of_ties;
  const Value input = reducible(kind, x, {DType::int64}, op.output);
  const Value result = x.graph().apply(std::move(op), {input});
  return keep_axis ? result : squeeze(result, {axis});
}

std::string Pool::attributes() const {
  std::string line = text("{} {}", kind_name(reduction_of(kind)), to_text(window));
  for (const auto& [before, after] : counted_padding) line += text(" counts {} {}", before, after);
  return line + output_text(output);
}

SharedOp Pool::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Pool>(*this);
  update_padding(op->window, update);
  for (auto& [before, after] : op->counted_padding) {
    update(before);
    update(after);
  }
  return op;
}

std::vector<Type> Pool::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  verify(window);
  const Type& x = inputs[0].type();
  require(x.rank() == std::ssize(window) + 2, "a window of {} axes can't pool {}", window.size(),
          x);
  require(kind != Pooling::average || is_float(x.dtype) || x.is_quantised(),
          "average pooling needs floats or quantised values, but has {}", x);
  require(counted_padding.empty() || counted_padding.size() == window.size(),
          "padding is counted on {} axes of {}", counted_padding.size(), window.size());
  for (size_t axis = 0; axis < counted_padding.size(); ++axis) {
    const auto [before, after] = counted_padding[axis];
    require(
        before >= 0 && before <= window[axis].before && after >= 0 && after <= window[axis].after,
        "a pool counts the padding {} and {}, but has {} and {}", before, after,
        window[axis].before, window[axis].after);
  }
  Type result(reduced_element(reduction_of(kind), x, output), x.shape);
  SymShape sizes;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    result.shape[axis + 1] = window[axis].output_extent(x.shape[axis + 1]);
    sizes.push_back(window[axis].size);
  }
  element_count(sizes);  // Throws if counting the taps could overflow.
  return {std::move(result)};
}

Value pool(Value x, Pool op) {
  verify(op.window);
  const Reduction kind = reduction_of(op.kind);
  const ElementType target =
      is_arg(kind) ? ElementType{DType::int64} : op.output.value_or(x.type());
  if (covers_input(op, x)) {
    std::vector<int64_t> axes;
    for (int axis = 1; axis < x.rank() - 1; ++axis) axes.push_back(axis);
    return reduce(kind, x, axes, true, target);
  }
  const auto is_none = [](const auto& amounts) {
    return (amounts.first + amounts.second).is_same(0);
  };
  if (std::ranges::all_of(op.counted_padding, is_none)) op.counted_padding.clear();
  const Value input = reducible(kind, x, target, op.output);
  return requantise(x.graph().apply(std::move(op), {input}), target);
}

std::string Scan::attributes() const {
  return text("{} axis {}{}{}", kind_name(kind), axis, exclusive ? " exclusive" : "",
              reverse ? " reverse" : "");
}

std::vector<Type> Scan::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  expect_axis(*this, axis, inputs[0]);
  const Type& x = inputs[0].type();
  require((kind == Reduction::sum || kind == Reduction::product) && is_number(x.dtype) &&
              !x.is_quantised(),
          "there is no running {} of {}", kind_name(kind), x);
  return {x};
}

}  // namespace falconet::ops
