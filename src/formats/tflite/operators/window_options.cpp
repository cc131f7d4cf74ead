#include "formats/tflite/operators/window_options.hpp"

#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

WindowOptions WindowOptions::sized_by(Value weights) const {
  require_rank(weights, static_cast<int>(window.size()) + 2, "weights");
  WindowOptions sized = *this;
  for (int axis = 0; axis < std::ssize(window); ++axis) {
    sized.window[axis].size = weights.dim(axis + 1);
  }
  return sized;
}

ops::Window WindowOptions::over(const SymShape& input) const {
  require(input.size() == window.size() + 2, "it works on tensors of rank {}, but has the shape {}",
          window.size() + 2, input);
  element_count(input);  // Throws unless the extents are within limits.
  ops::verify(window);
  ops::Window padded = window;
  for (size_t axis = 0; same && axis < window.size(); ++axis) {
    padded[axis].pad_same(input[axis + 1]);
  }
  for (size_t axis = 0; must_fit && axis < window.size(); ++axis) {
    require(padded[axis].output_extent(input[axis + 1]) > 0,
            "its window spans {} elements of axis {}, but has only {} there. Use a larger input",
            padded[axis].reach(), axis + 1, input[axis + 1]);
  }
  return padded;
}

bool is_same_padding(int code) {
  require(code <= 1, "its padding, number {}, is neither SAME nor VALID", code);
  return code == 0;
}

bool is_same_struct_padding(int64_t code) {
  require(code == 1 || code == 2, "its padding, number {}, is neither SAME nor VALID", code);
  return code == 1;
}

}  // namespace falconet::tflite
