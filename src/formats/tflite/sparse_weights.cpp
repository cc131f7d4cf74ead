#include "formats/tflite/sparse_weights.hpp"

#include "formats/tflite/schema.hpp"

namespace falconet::tflite {
namespace {

/// One level of the tree in which a sparse tensor is stored, which is the schema's
/// DimensionMetadata. At a dense level, every position is a child of each node. At a sparse level,
/// as in CSR, the children of node n are the `indices` from `segments[n]` up to `segments[n + 1]`.
struct Level {
  int64_t extent = 0;
  /// How far one position moves in the dense tensor.
  int64_t stride = 0;
  bool is_sparse = false;
  Shape segments;
  Shape indices;
};

template <class T>
Shape widened(const Table& holder) {
  const std::vector<T> numbers = holder.list<T>(0);
  return {numbers.begin(), numbers.end()};
}

/// Reads a SparseIndexVector, a union of int32, uint16 and uint8 lists.
Shape index_list(const Table& level, int kind_field) {
  const Table holder = level.table(kind_field + 1);
  switch (level.code(kind_field)) {
    case 1: return widened<int32_t>(holder);
    case 2: return widened<uint16_t>(holder);
    case 3: return widened<uint8_t>(holder);
    default: return {};
  }
}

/// The levels in the order of storage. Axes from the tensor's rank on run within a block.
std::vector<Level> read_levels(const Table& sparsity, const Shape& shape) {
  const Shape order = sparsity.integers(field::sparsity::traversal_order);
  const Shape blocked = sparsity.integers(field::sparsity::block_map);
  const std::vector<Table> tables = sparsity.tables(field::sparsity::levels);
  const size_t count = shape.size() + blocked.size();
  require(order.size() == count && tables.size() == count && blocked.size() <= shape.size(),
          "its sparse form has {} levels, but needs {}", tables.size(), count);
  std::vector<Level> levels(count);
  const auto position_of = [&](size_t axis) {
    const size_t position = std::ranges::find(order, static_cast<int64_t>(axis)) - order.begin();
    require(position < count, "its sparse form has the order {}, which lacks axis {}", order, axis);
    return position;
  };
  const Shape strides = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    levels[position_of(axis)] = {shape[axis], strides[axis]};
  }
  for (size_t block = 0; block < blocked.size(); ++block) {
    Level& outer = levels[position_of(normalise_axis(blocked[block], std::ssize(shape)))];
    const size_t inner = position_of(shape.size() + block);
    const int64_t size = tables[inner].integer(field::level::dense_size);
    require(size > 0 && outer.extent % size == 0, "sparse blocks of {} don't divide the shape {}",
            size, shape);
    levels[inner] = {size, outer.stride};
    outer = {outer.extent / size, checked_mul(outer.stride, size)};
  }
  for (size_t i = 0; i < count; ++i) {
    levels[i].is_sparse = tables[i].code(field::level::format) != 0;
    levels[i].segments = index_list(tables[i], field::level::segments_kind);
    levels[i].indices = index_list(tables[i], field::level::indices_kind);
  }
  return levels;
}

/// Checks the tree, and counts its leaves.
int64_t stored_count(const std::vector<Level>& levels) {
  int64_t nodes = 1;
  for (const Level& level : levels) {
    if (!level.is_sparse) {
      nodes = checked_mul(nodes, level.extent);
      continue;
    }
    const auto is_inside = [&](int64_t index) { return index >= 0 && index < level.extent; };
    require(std::ssize(level.segments) == nodes + 1 && level.segments.front() == 0 &&
                std::ranges::is_sorted(level.segments) &&
                level.segments.back() <= std::ssize(level.indices) &&
                std::ranges::all_of(level.indices, is_inside),
            "the indices of its sparse form don't suit its shape");
    nodes = level.segments.back();
  }
  return nodes;
}

/// Where each leaf lies in the dense tensor.
Shape leaf_offsets(const std::vector<Level>& levels) {
  Shape offsets = {0};
  for (const Level& level : levels) {
    Shape children;
    for (size_t node = 0; node < offsets.size(); ++node) {
      const int64_t end = level.is_sparse ? level.segments[node + 1] : level.extent;
      for (int64_t i = level.is_sparse ? level.segments[node] : 0; i < end; ++i) {
        children.push_back(offsets[node] + (level.is_sparse ? level.indices[i] : i) * level.stride);
      }
    }
    offsets = std::move(children);
  }
  return offsets;
}

}  // namespace

SharedConstant densified(SharedConstant values, const Type& type, const Table& sparsity) {
  std::vector<Level> levels = read_levels(sparsity, type.shape);
  const size_t width = size_of(type.dtype);
  const size_t size = type.byte_size();
  const int64_t count = stored_count(levels);
  require(static_cast<int64_t>(values->size() / width) >= count,
          "its sparse form names {} elements, but holds {}", count, values->size() / width);
  if (size == 0) return Constant::stored({});
  // Each signature has tensors of its own for the same weights, which must be packed only once.
  Digest digest = Digest().mix("sparse").mix(values->digest()).mix(size).mix(width);
  for (const Level& level : levels) {
    digest.mix(level.extent).mix(level.stride).mix(level.is_sparse ? 1 : 0);
    digest.mix(std::as_bytes(std::span(level.segments)));
    digest.mix(std::as_bytes(std::span(level.indices)));
  }
  auto compute = [=, levels = std::move(levels)] {
    const Bytes stored = values->bytes();
    Bytes dense = Bytes::zeros(size);
    const std::byte* source = stored.data();
    for (const int64_t offset : leaf_offsets(levels)) {
      std::memcpy(dense.data() + offset * width, source, width);
      source += width;
    }
    return dense;
  };
  return Constant::deferred(size, std::move(compute), digest);
}

}  // namespace falconet::tflite
