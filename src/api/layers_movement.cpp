// The Builder's layers that move or choose elements.

#include <algorithm>

#include "api/builder.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet {
namespace {

/// Adds a layer that has the single operand x, and whose result stays within its range.
Symbol add_movement_layer(Builder::Impl& builder, const char* kind, Symbol x, const Layer& layer,
                          std::function<Value(Value)> move) {
  auto compute = [move = std::move(move)](const Values& in, const ElementType&) {
    return move(in[0]);
  };
  return builder.add(kind, {x}, OutputRange::within_input, layer, std::move(compute));
}

/// Requantises `part` so that it can be joined with elements of `target`. Throws for any other
/// mismatch of types.
Value requantised_to(Value part, const ElementType& target) {
  require(part.type().is_quantised() ? target.is_quantised() : part.type().element() == target,
          "{} can't be joined to {}: cast it first", part.type(), target.dtype);
  return ops::requantise(part, target);
}

Symbol add_joining_layer(Builder::Impl& builder, const char* kind, const std::vector<Symbol>& parts,
                         int64_t axis, const Layer& layer, Value (*apply)(const Values&, int64_t)) {
  const auto is_like_first = [&](Symbol x) {
    return builder.element(x) == builder.element(parts[0]);
  };
  const OutputRange range = std::ranges::all_of(parts, is_like_first) ? OutputRange::within_input
                                                                      : OutputRange::unconstrained;
  return builder.add(kind, parts, range, layer, [=](Values in, const ElementType& result) {
    for (Value& part : in) part = requantised_to(part, result);
    return apply(in, axis);
  });
}

}  // namespace

Symbol Builder::reshape(Symbol x, const Shape& shape, const Layer& layer) {
  return add_movement_layer(*impl_, "reshape", x, layer,
                            [=](Value v) { return ops::reshape(v, shape); });
}

Symbol Builder::permute(Symbol x, const Shape& order, const Layer& layer) {
  return add_movement_layer(*impl_, "permute", x, layer,
                            [=](Value v) { return ops::transpose(v, order); });
}

Symbol Builder::concat(const std::vector<Symbol>& parts, int64_t axis, const Layer& layer) {
  return add_joining_layer(*impl_, "concat", parts, axis, layer, ops::concat);
}

Symbol Builder::stack(const std::vector<Symbol>& parts, int64_t axis, const Layer& layer) {
  return add_joining_layer(*impl_, "stack", parts, axis, layer, ops::stack);
}

std::vector<Symbol> Builder::split(Symbol x, int64_t axis, const Shape& extents,
                                   const Layer& layer) {
  const std::vector results(
      extents.size(), impl_->result_element_type("split", x, OutputRange::within_input, layer));
  return impl_->add_many("split", {x}, results, {layer.name},
                         [=](const Values& in) { return ops::split(in[0], axis, extents); });
}

Symbol Builder::slice(Symbol x, const Shape& starts, const Shape& stops, const Shape& steps,
                      const Layer& layer) {
  return add_movement_layer(*impl_, "slice", x, layer, [=](Value v) {
    require(starts.size() == stops.size() && (steps.empty() || steps.size() == stops.size()) &&
                std::ssize(starts) <= v.rank(),
            "the starts {}, stops {} and steps {} don't suit {}", starts, stops, steps, v.type());
    std::vector<ops::Range> ranges;
    for (const SymInt extent : v.shape()) ranges.push_back({0, extent});
    for (size_t i = 0; i < starts.size(); ++i) {
      const int64_t step = steps.empty() ? 1 : steps[i];
      ranges[i] = ops::Range::python(starts[i], stops[i], step, v.shape()[i]);
    }
    return ops::slice(v, std::move(ranges));
  });
}

Symbol Builder::tile(Symbol x, const Shape& repeats, const Layer& layer) {
  return add_movement_layer(*impl_, "tile", x, layer,
                            [=](Value v) { return ops::tile(v, repeats); });
}

Symbol Builder::reverse(Symbol x, const Shape& axes, const Layer& layer) {
  return add_movement_layer(*impl_, "reverse", x, layer,
                            [=](Value v) { return ops::reverse(v, axes); });
}

Symbol Builder::broadcast(Symbol x, const Shape& shape, const Layer& layer) {
  return add_movement_layer(*impl_, "broadcast", x, layer,
                            [=](Value v) { return ops::broadcast(v, shape); });
}

Symbol Builder::fill(DType dtype, const Shape& shape, double value, const Layer& layer) {
  const Symbol number = weights(Tensor::view(&value, {}));
  return impl_->add("fill", {number}, ElementType{dtype}, layer,
                    [=](const Values& in, const ElementType&) {
                      return ops::filled(in[0].graph(), {dtype, shape}, in[0].real());
                    });
}

Symbol Builder::pad(Symbol x, const Shape& before, const Shape& after, PadKind kind, double value,
                    const Layer& layer) {
  using enum ops::PadMode;
  static constexpr std::array modes{constant, edge, reflect, symmetric, wrap};
  const ops::PadMode mode = entry_for(modes, kind);
  return impl_->add("pad", {x}, OutputRange::within_input, layer,
                    [=](const Values& in, const ElementType& result) {
                      const double raw =
                          result.is_quantised()
                              ? static_cast<double>(ops::quantise_number(value, result))
                              : value;
                      const Value filling = in[0].graph().scalar(raw, result.dtype);
                      return ops::pad(ops::requantise(in[0], result), before, after, mode, filling);
                    });
}

Symbol Builder::channel_shuffle(Symbol x, int64_t groups, int64_t axis, const Layer& layer) {
  return add_movement_layer(*impl_, "channel_shuffle", x, layer, [=](Value v) {
    const int along = normalise_axis(axis, v.rank());
    const SymInt channels = v.dim(along);
    require(groups > 0 && channels % groups == 0, "{} channels don't make {} groups", channels,
            groups);
    SymShape grouped = v.shape();
    grouped[along] = channels / groups;
    grouped.insert(grouped.begin() + along, groups);
    return ops::reshape(ops::move_axis(ops::reshape(v, grouped), along, along + 1), v.shape());
  });
}

Symbol Builder::space_to_batch(Symbol x, const Shape& blocks, const Shape& padding,
                               const Layer& layer) {
  return add_movement_layer(*impl_, "space_to_batch", x, layer, [=](Value v) {
    const auto [before, after] = before_and_after(padding, static_cast<int>(blocks.size()));
    return ops::space_to_batch(v, blocks, before, after);
  });
}

Symbol Builder::batch_to_space(Symbol x, const Shape& blocks, const Shape& crops,
                               const Layer& layer) {
  return add_movement_layer(*impl_, "batch_to_space", x, layer, [=](Value v) {
    const auto [before, after] = before_and_after(crops, static_cast<int>(blocks.size()));
    return ops::batch_to_space(v, blocks, before, after);
  });
}

Symbol Builder::space_to_depth(Symbol x, int64_t block, const Layer& layer) {
  return add_movement_layer(*impl_, "space_to_depth", x, layer,
                            [=](Value v) { return ops::space_to_depth(v, block); });
}

Symbol Builder::depth_to_space(Symbol x, int64_t block, const Layer& layer) {
  return add_movement_layer(*impl_, "depth_to_space", x, layer,
                            [=](Value v) { return ops::depth_to_space(v, block); });
}

Symbol Builder::resize(ResizeKind kind, Symbol x, int64_t height, int64_t width,
                       const ResizeOptions& options, const Layer& layer) {
  static constexpr std::array filters{ops::Filter::nearest, ops::Filter::linear};
  const ops::Filter filter = entry_for(filters, kind);
  return add_movement_layer(*impl_, "resize", x, layer, [=](Value v) {
    return ops::resize_image(v, height, width, filter, options.align_corners,
                             options.half_pixel_centres && !options.align_corners);
  });
}

Symbol Builder::gather(Symbol x, Symbol indices, int64_t axis, const Layer& layer) {
  return impl_->add(
      "gather", {x, indices}, OutputRange::within_input, layer,
      [=](const Values& in, const ElementType&) { return ops::gather(in[0], in[1], axis); });
}

Symbol Builder::gather_nd(Symbol x, Symbol indices, const Layer& layer) {
  return impl_->add(
      "gather_nd", {x, indices}, OutputRange::within_input, layer,
      [](const Values& in, const ElementType&) { return ops::gather_nd(in[0], in[1]); });
}

Symbol Builder::scatter_nd(Symbol x, Symbol indices, Symbol updates, ScatterKind kind,
                           const Layer& layer) {
  using enum ops::Combine;
  static constexpr std::array combinations{replace, add, mul, min, max};
  const ops::Combine combine = entry_for(combinations, kind);
  const bool does_arithmetic = combine == add || combine == mul;
  const auto compute = [=](const Values& in, const ElementType& result) {
    const auto operand = [&](Value v) {
      return does_arithmetic ? ops::dequantise(v) : requantised_to(v, result);
    };
    return ops::scatter_nd(operand(in[0]), in[1], operand(in[2]), combine);
  };
  const bool keeps_range = !does_arithmetic && impl_->element(x) == impl_->element(updates);
  return impl_->add("scatter_nd", {x, indices, updates},
                    keeps_range ? OutputRange::within_input : OutputRange::unconstrained, layer,
                    compute);
}

}  // namespace falconet
