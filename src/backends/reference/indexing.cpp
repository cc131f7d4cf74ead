// Gather and Scatter.

#include "ops/movement/indexing.hpp"

#include <algorithm>

#include "backends/indices.hpp"
#include "backends/reference/kernels.hpp"
#include "backends/reference/numbers.hpp"

namespace falconet::reference {
namespace {

/// `Unit` is an integer of the elements' size, and each gathered row has `units` elements.
template <class Unit>
PreparedKernel gather_as(const Node& node, int64_t units) {
  const auto& op = *node.as<ops::Gather>();
  const Shape& shape = node.inputs[0].shape();
  const int64_t batches = element_count(shape, 0, op.batch_axes);
  const int64_t outer = element_count(shape, op.batch_axes, op.axis);
  const int64_t extent = shape[op.axis];
  const int64_t count = node.inputs[1].size() / batches;
  return {[=, index_type = node.inputs[1].dtype()](const Buffers& buffers) {
    Unit* target = buffers.output<Unit>();
    Pacer pacer;
    for (int64_t table = 0; table < batches * outer; ++table) {
      const Unit* rows = buffers.input<Unit>(0) + table * extent * units;
      const int64_t first = table / outer * count;
      pacer.for_each(count, [&](int64_t i) {
        const int64_t row = checked_index(buffers.inputs[1], index_type, first + i, extent);
        if (units == 1) {
          *target++ = rows[row];
        } else {
          target = pacer.copy_n(rows + row * units, units, target);
        }
      });
    }
  }};
}

ops::Reduction reduction_of(ops::Combine combine) {
  switch (combine) {
    case ops::Combine::mul: return ops::Reduction::product;
    case ops::Combine::min: return ops::Reduction::min;
    case ops::Combine::max: return ops::Reduction::max;
    default: return ops::Reduction::sum;
  }
}

template <class T>
PreparedKernel scatter_as(const Node& node) {
  return {[how = node.as<ops::Scatter>()->combine, x = node.inputs[0].type(),
           indices = node.inputs[1].type()](const Buffers& buffers) {
    const int64_t width = x.shape[1];
    const int64_t row_bytes = width * static_cast<int64_t>(size_of(x.dtype));
    Pacer pacer;
    pacer.copy_n(buffers.inputs[0], x.shape[0] * row_bytes, buffers.outputs[0]);
    for (int64_t i = 0, count = indices.size(); i < count; ++i) {
      const int64_t index = checked_index(buffers.inputs[1], indices.dtype, i, x.shape[0]);
      std::byte* row = buffers.outputs[0] + index * row_bytes;
      const std::byte* update = buffers.inputs[2] + i * row_bytes;
      if (how == ops::Combine::replace) {
        pacer.copy_n(update, row_bytes, row);
        continue;
      }
      pacer.for_each(width, [&](int64_t j) {
        store(row, x.dtype, j,
              combine(reduction_of(how), load<T>(row, x.dtype, j), load<T>(update, x.dtype, j)));
      });
    }
  }};
}

}  // namespace

PreparedKernel gather(const Node& node) {
  const Type& x = node.inputs[0].type();
  const int64_t units = element_count(x.shape, node.as<ops::Gather>()->axis + 1, x.rank());
  switch (size_of(x.dtype)) {
    case 1: return gather_as<uint8_t>(node, units);
    case 2: return gather_as<uint16_t>(node, units);
    case 4: return gather_as<uint32_t>(node, units);
    default: return gather_as<uint64_t>(node, units);
  }
}

PreparedKernel scatter(const Node& node) {
  return with_compute_type(node.inputs[0].dtype(), [&]<class T>(T) { return scatter_as<T>(node); });
}

}  // namespace falconet::reference
