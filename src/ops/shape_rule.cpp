#include "ops/shape_rule.hpp"

#include <algorithm>
#include <bit>

namespace falconet::ops {

void expect_inputs(const Op& op, const Values& inputs, size_t needed, size_t optional) {
  require(inputs.size() >= needed && inputs.size() <= needed + optional,
          "{} has {} inputs, but takes from {} to {}", op.name(), inputs.size(), needed,
          needed + optional);
}

void expect_axis(const Op& op, int axis, Value x) {
  require(axis >= 0 && axis < x.rank(), "{} works along axis {}, which {} lacks", op.name(), axis,
          x.type());
}

void expect_axes(const Op& op, const std::vector<int>& axes, Value x) {
  require(!axes.empty() && std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(),
          "{} needs increasing axes, but has {}", op.name(), axes);
  expect_axis(op, axes.front(), x);
  expect_axis(op, axes.back(), x);
}

std::vector<int> sorted_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<bool> named(rank);
  for (const int64_t axis : axes) named[normalise_axis(axis, rank)] = true;
  std::vector<int> sorted;
  for (int axis = 0; axis < rank; ++axis) {
    if (named[axis]) sorted.push_back(axis);
  }
  return sorted;
}

ElementType with_quantised_axis(const ElementType& element, int axis) {
  if (!element.is_per_axis() || element.quantisation->axis == axis) return element;
  return {element.dtype,
          share({element.quantisation->scales, element.quantisation->zero_points, axis})};
}

std::string exact_text(const ElementType& element) {
  if (!element.is_quantised()) return std::string(name_of(element.dtype));
  if (!element.is_per_axis()) {
    return text("{}(scale {}, zero point {})", element.dtype, element.scale(),
                element.zero_point());
  }
  const Quantisation& quantisation = *element.quantisation;
  const Digest digest = Digest()
                            .mix(std::as_bytes(std::span(quantisation.scales)))
                            .mix(std::as_bytes(std::span(quantisation.zero_points)));
  return text("{}(scales {} along axis {})", element.dtype, to_text(digest), quantisation.axis);
}

std::string output_text(const std::optional<ElementType>& output) {
  return output ? " into " + exact_text(*output) : "";
}

std::string to_text(const Digest& digest) {
  const auto words = std::bit_cast<std::array<uint64_t, 2>>(digest);
  return text("#{:016x}{:016x}", words[0], words[1]);
}

}  // namespace falconet::ops
