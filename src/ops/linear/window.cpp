#include "ops/linear/window.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ir/shape_trace.hpp"

namespace falconet::ops {
namespace {

void verify_axis(const SymWindowAxis& axis, bool allow_negative_padding) {
  const auto lies_from = [](int64_t least, std::initializer_list<SymInt> numbers) {
    return std::ranges::all_of(numbers, [&](SymInt it) { return it >= least && it <= INT32_MAX; });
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

SymInt SymWindowAxis::output_extent(SymInt input) const {
  verify_axis(*this, true);
  const SymInt room = input + before + after - reach();
  return room < 0 ? SymInt(0) : room / stride + 1;
}

void SymWindowAxis::pad_same(SymInt input, bool odd_before) {
  verify_axis(*this, true);
  SymInt total = 0;
  if (input != 0 && reach() > 1) total = (ceil_div(input, stride) - 1) * stride + reach() - input;
  // Only a window that is shorter than its stride can end before the input does.
  if (reach() < stride) total = sym_max(total, 0);
  before = odd_before ? total - total / 2 : total / 2;
  after = total - before;
}

void SymWindowAxis::round_outputs_up(SymInt input) {
  verify_axis(*this, true);
  const SymInt end = input + before;
  const SymInt room = end + after - reach();
  if (room <= -stride) return;
  // Division rounds towards zero, so this form stays right for an input that no window fits.
  SymInt last = ceil_div(room + stride, stride) - 1;
  if (after + stride <= reach()) {
    after = last * stride + reach() - end;
    return;
  }
  // The last window may start in the padding, and is then dropped.
  last = sym_max(last - 1, sym_min(last, ceil_div(end, stride) - 1));
  after = sym_max(last * stride + reach() - end, after < reach() ? after : SymInt(0));
}

void update_padding(Window& window, const std::function<void(SymInt&)>& update) {
  for (SymWindowAxis& axis : window) {
    update(axis.before);
    update(axis.after);
  }
}

void verify(const Window& window, bool allow_negative_padding) {
  if (window.empty() || window.size() > 3) {
    unsupported("a window has {} spatial axes, but only 1 to 3 are supported", window.size());
  }
  for (const SymWindowAxis& axis : window) verify_axis(axis, allow_negative_padding);
}

std::string to_text(const Window& window) {
  std::string line;
  for (const SymWindowAxis& axis : window) {
    line += text("[size {} stride {} dilation {} padding {} {}]", axis.size, axis.stride,
                 axis.dilation, axis.before, axis.after);
  }
  return line;
}

}  // namespace falconet::ops
