// The kernels that update a state in place. They only copy rows, so the cpu backend uses them too.

#include "ops/movement/in_place.hpp"

#include <cstring>

#include "backends/indices.hpp"
#include "backends/reference/kernels.hpp"

namespace falconet::reference {

PreparedKernel append(const Node& node) {
  const auto& op = *node.as<ops::Append>();
  const Type& cache = node.inputs[0].type();
  const int64_t lanes = element_count(cache.shape, 0, op.axis);
  const int64_t row = element_count(cache.shape, op.axis + 1, cache.rank()) * size_of(cache.dtype);
  const int64_t pitch = cache.shape[op.axis] * row;
  const int64_t length = op.length;
  const int64_t added = node.inputs[1].dim(op.axis);
  const int64_t starts = node.inputs.size() > 2 ? node.inputs[2].size() : SymInt(0);
  return {[=](const Buffers& buffers) {
    for (int64_t i = 0; i < starts; ++i) {
      if (buffers.input<int64_t>(2)[i] != length) throw ops::NotAnAppend();
    }
    Pacer pacer;
    if (buffers.outputs[0] != buffers.inputs[0]) {
      pacer.copy_n(buffers.inputs[0], lanes * pitch, buffers.outputs[0]);
    }
    for (int64_t lane = 0; lane < lanes; ++lane) {
      pacer.copy_n(buffers.inputs[1] + lane * added * row, added * row,
                   buffers.outputs[0] + lane * pitch + length * row);
    }
    *buffers.output<int64_t>(1) = length + added;
  }};
}

PreparedKernel overwrite(const Node& node) {
  const int64_t rows = node.inputs[0].dim(0);
  const int64_t row_bytes = node.inputs[0].dim(1) * size_of(node.inputs[0].dtype());
  const int64_t count = node.inputs[1].size();
  return {[=, index_type = node.inputs[1].dtype()](const Buffers& buffers) {
    Pacer pacer;
    if (buffers.outputs[0] != buffers.inputs[0]) {
      pacer.copy_n(buffers.inputs[0], rows * row_bytes, buffers.outputs[0]);
    }
    ops::OverwriteJournal header{.row_bytes = static_cast<size_t>(row_bytes)};
    std::memcpy(buffers.outputs[1], &header, sizeof header);
    std::byte* entry = buffers.outputs[1] + sizeof header;
    for (int64_t i = 0; i < count; ++i, entry += sizeof(size_t) + row_bytes) {
      const size_t offset = checked_index(buffers.inputs[1], index_type, i, rows) * row_bytes;
      std::memcpy(entry, &offset, sizeof offset);
      pacer.copy_n(buffers.outputs[0] + offset, row_bytes, entry + sizeof offset);
      ++header.rows;
      std::memcpy(buffers.outputs[1], &header, sizeof header);
      pacer.copy_n(buffers.inputs[2] + i * row_bytes, row_bytes, buffers.outputs[0] + offset);
    }
  }};
}

}  // namespace falconet::reference
