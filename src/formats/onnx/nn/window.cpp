#include "formats/onnx/nn/window.hpp"

namespace falconet::onnx {

std::vector<int64_t> numbers_of(const Site& n, std::string_view name, size_t count,
                                int64_t fallback) {
  std::vector<int64_t> numbers = n.integers(name, std::vector<int64_t>(count, fallback));
  require(numbers.size() == count, "the attribute '{}' is {}, but needs {} numbers", name, numbers,
          count);
  return numbers;
}

AutoPad auto_pad_of(const Site& n) {
  if (n.string("auto_pad", "").empty()) return AutoPad::none;
  return n.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::none},
                                        {"VALID", AutoPad::valid},
                                        {"SAME_UPPER", AutoPad::same_upper},
                                        {"SAME_LOWER", AutoPad::same_lower}});
}

ops::Window explicit_window(const Site& n, const Shape& sizes) {
  const size_t axes = sizes.size();
  const Shape strides = numbers_of(n, "strides", axes, 1);
  const Shape dilations = numbers_of(n, "dilations", axes, 1);
  const Shape pads =
      auto_pad_of(n) == AutoPad::none ? numbers_of(n, "pads", 2 * axes, 0) : Shape(2 * axes, 0);
  // Exporters write zeros beside `auto_pad`. Other numbers there contradict it, and get a notice.
  // They are looked at through a copy, so that this doesn't count as reading them.
  if (Attributes(n).integers("pads", pads) == pads) n.ignore({"pads"});
  ops::Window window;
  for (size_t axis = 0; axis < axes; ++axis) {
    window.push_back({sizes[axis], strides[axis], dilations[axis], pads[axis], pads[axes + axis]});
  }
  ops::verify(window);
  return window;
}

ops::Window window_over(const Site& n, Value x, const Shape& sizes) {
  require(x.rank() == std::ssize(sizes) + 2, "a kernel of {} needs an input of rank {}", sizes,
          sizes.size() + 2);
  ops::Window window = explicit_window(n, sizes);
  const AutoPad mode = auto_pad_of(n);
  if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
    for (int axis = 0; axis < std::ssize(window); ++axis) {
      window[axis].pad_same(x.dim(axis + 1), mode == AutoPad::same_lower);
    }
  }
  return window;
}

Shape spatial_extents(Value x) {
  require(x.rank() >= 2, "{} has no axis of channels", x.type());
  return {x.shape().begin() + 2, x.shape().end()};
}

}  // namespace falconet::onnx
