#include "ops/linear/window.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace falconet::ops {
namespace {

void verify_axis(const WindowAxis& axis, bool allow_negative_padding) {
  const auto lies_from = [](int64_t least, std::initializer_list<int64_t> numbers) {
    return std::min(numbers) >= least && std::max(numbers) <= INT32_MAX;
  };
  require(lies_from(1, {axis.size, axis.stride, axis.dilation}),
          "a window has size {}, stride {} and dilation {}, but each must be from 1 to 2^31 - 1",
          axis.size, axis.stride, axis.dilation);
  const int64_t least = allow_negative_padding ? -INT32_MAX : 0;
  require(lies_from(least, {axis.before, axis.after}),
          "a window is padded by {} and {}, but each must be from {} to 2^31 - 1", axis.before,
          axis.after, least);
}

}  // namespace

SymInt WindowAxis::output_extent(SymInt input) const {
  verify_axis(*this, true);
  const SymInt room = input + before + after - reach();
  return room < 0 ? SymInt(0) : room / stride + 1;
}

void WindowAxis::pad_same(SymInt input, bool odd_before) {
  verify_axis(*this, true);
  const SymInt last_start = (ceil_div(input, stride) - 1) * stride;
  const int64_t total = input == 0 ? SymInt(0) : std::max<SymInt>(0, last_start + reach() - input);
  before = odd_before ? total - total / 2 : total / 2;
  after = total - before;
}

void verify(const Window& window, bool allow_negative_padding) {
  if (window.empty() || window.size() > 3) {
    unsupported("a window has {} spatial axes, but only 1 to 3 are supported", window.size());
  }
  for (const WindowAxis& axis : window) verify_axis(axis, allow_negative_padding);
}

std::string to_text(const Window& window) {
  std::string line;
  for (const WindowAxis& axis : window) {
    line += text("[size {} stride {} dilation {} padding {} {}]", axis.size, axis.stride,
                 axis.dilation, axis.before, axis.after);
  }
  return line;
}

}  // namespace falconet::ops
