#include "formats/onnx/export/write_window.hpp"

#include <algorithm>

namespace falconet::onnx::writer {

OnnxAttributes fixed_window_attributes(const ops::Window& window) {
  Shape sizes;
  Shape strides;
  Shape dilations;
  Shape pads(2 * window.size());
  for (size_t i = 0; i < window.size(); ++i) {
    const ops::WindowAxis axis = window[i];
    sizes.push_back(axis.size);
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    pads[i] = axis.before;
    pads[window.size() + i] = std::max<int64_t>(axis.after, 0);
  }
  OnnxAttributes attributes{{"kernel_shape", sizes}, {"strides", strides}, {"pads", pads}};
  if (std::ranges::max(dilations) > 1) attributes["dilations"] = dilations;
  return attributes;
}

std::optional<OnnxAttributes> window_attributes(const ops::Window& window, const SymShape& input) {
  if (std::ranges::none_of(window, &ops::SymWindowAxis::is_symbolic)) {
    return fixed_window_attributes(window);
  }
  // Runtimes disagree about `auto_pad` for a window that is dilated, or shorter than its stride.
  const auto is_portable = [](const ops::SymWindowAxis& axis) {
    return axis.dilation == 1 && axis.size >= axis.stride;
  };
  if (!std::ranges::all_of(window, is_portable)) return std::nullopt;
  for (const bool odd_before : {false, true}) {
    ops::Window same = window;
    for (size_t i = 0; i < same.size(); ++i) same[i].pad_same(input[2 + i], odd_before);
    if (!has_same_padding(same, window)) continue;
    OnnxAttributes attributes = fixed_window_attributes(without_padding(window));
    attributes.erase("pads");
    attributes["auto_pad"] = odd_before ? "SAME_LOWER" : "SAME_UPPER";
    return attributes;
  }
  return std::nullopt;
}

bool has_same_padding(const ops::Window& a, const ops::Window& b) {
  return std::ranges::equal(a, b, [](const ops::SymWindowAxis& x, const ops::SymWindowAxis& y) {
    return x.before.is_same(y.before) && x.after.is_same(y.after);
  });
}

ops::Window without_padding(ops::Window window) {
  ops::update_padding(window, [](SymInt& amount) { amount = 0; });
  return window;
}

OnnxValue padded(OnnxGraph& target, OnnxValue x, const ops::Window& window, OnnxValue fill) {
  if (has_same_padding(window, without_padding(window))) return x;
  const size_t rank = window.size() + 2;
  SymShape pads(2 * rank);
  for (size_t i = 0; i < window.size(); ++i) {
    pads[2 + i] = window[i].before;
    pads[rank + 2 + i] = window[i].after;
  }
  return target.add("Pad", {std::move(x), target.sym_vector(pads), std::move(fill)});
}

}  // namespace falconet::onnx::writer
