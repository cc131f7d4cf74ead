#include "formats/onnx/nn/window.hpp"

namespace falconet::onnx {

std::vector<int64_t> integers_attribute(const LayerContext& layer, std::string_view name,
                                        size_t count, int64_t fallback) {
  std::vector<int64_t> numbers = layer.integers(name, std::vector<int64_t>(count, fallback));
  require(numbers.size() == count, "the attribute '{}' is {}, but needs {} numbers", name, numbers,
          count);
  return numbers;
}

AutoPad auto_pad_of(const LayerContext& layer) {
  if (layer.string("auto_pad", "").empty()) return AutoPad::none;
  return layer.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::none},
                                            {"VALID", AutoPad::valid},
                                            {"SAME_UPPER", AutoPad::same_upper},
                                            {"SAME_LOWER", AutoPad::same_lower}});
}

ops::Window explicit_window(const LayerContext& layer, const SymShape& sizes) {
  const size_t axes = sizes.size();
  const Shape strides = integers_attribute(layer, "strides", axes, 1);
  const Shape dilations = integers_attribute(layer, "dilations", axes, 1);
  const Shape pads = auto_pad_of(layer) == AutoPad::none
                         ? integers_attribute(layer, "pads", 2 * axes, 0)
                         : Shape(2 * axes, 0);
  // Exporters write `pads` of zeros beside `auto_pad`. Any other numbers there contradict it, and
  // should cause a notice. So they are read through a copy, which doesn't mark them as read.
  if (Attributes(layer).integers("pads", pads) == pads) layer.ignore({"pads"});
  ops::Window window;
  for (size_t axis = 0; axis < axes; ++axis) {
    window.push_back({sizes[axis], strides[axis], dilations[axis], pads[axis], pads[axes + axis]});
  }
  ops::verify(window);
  return window;
}

ops::Window window_over(const LayerContext& layer, Value x, const SymShape& sizes) {
  require(x.rank() == std::ssize(sizes) + 2, "a kernel of {} needs an input of rank {}", sizes,
          sizes.size() + 2);
  ops::Window window = explicit_window(layer, sizes);
  const AutoPad mode = auto_pad_of(layer);
  if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
    for (int axis = 0; axis < std::ssize(window); ++axis) {
      window[axis].pad_same(x.dim(axis + 1), mode == AutoPad::same_lower);
    }
  }
  return window;
}

SymShape spatial_extents(Value x) {
  require(x.rank() >= 2, "{} has no axis of channels", x.type());
  return {x.shape().begin() + 2, x.shape().end()};
}

}  // namespace falconet::onnx
