// Gives an exported graph a dynamic batch size. A Graph has only fixed extents, so the model is
// written for several batch sizes and the results are compared. They have the same nodes, and
// differ only in some constants: shapes, indices, and data that is repeated for each sample. Each
// such constant is replaced by nodes that compute it from the batch size. If one isn't a linear
// function of the batch size, the export is refused.

#include <algorithm>
#include <cstring>
#include <optional>

#include "formats/onnx/export/phases.hpp"

namespace falconet::onnx::writer {
namespace {

constexpr size_t probe_count = probe_batch_sizes.size();

/// One item for each of `probe_batch_sizes`.
template <class T>
using PerBatch = std::array<T, probe_count>;

using Numbers = std::vector<int64_t>;

bool are_equal(const OnnxValue& a, const OnnxValue& b) {
  if (!a.constant || !b.constant) return !a.constant && !b.constant && a.name == b.name;
  if (a.type != b.type) return false;
  return a.constant->digest() == b.constant->digest() || a.constant->size() == 0 ||
         std::memcmp(a.constant->bytes().data(), b.constant->bytes().data(), a.constant->size()) ==
             0;
}

bool are_equal(const PerBatch<OnnxValue>& values) {
  return std::ranges::all_of(values,
                             [&](const OnnxValue& value) { return are_equal(values[0], value); });
}

Numbers numbers_of(const OnnxValue& value) {
  const Bytes bytes = value.constant->bytes();
  Numbers numbers(value.type.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = load_integer(bytes.data(), value.type.dtype, i);
  }
  return numbers;
}

int64_t difference(int64_t a, int64_t b) { return a == b ? 0 : checked_add(a, checked_mul(b, -1)); }

/// A list of integers that are each base + slope * batch size.
struct LinearInBatch {
  Numbers base;
  Numbers slope;
};

/// Fits a line to each integer at the first two batch sizes. Fails if a later size disagrees.
std::optional<LinearInBatch> fit_to_batch(const PerBatch<Numbers>& numbers) {
  LinearInBatch line;
  for (const Numbers& other : numbers) {
    if (other.size() != numbers[0].size()) return {};
  }
  for (size_t i = 0; i < numbers[0].size(); ++i) {
    const int64_t slope =
        difference(numbers[1][i], numbers[0][i]) / (probe_batch_sizes[1] - probe_batch_sizes[0]);
    const int64_t base = difference(numbers[0][i], checked_mul(slope, probe_batch_sizes[0]));
    for (size_t k = 1; k < probe_count; ++k) {
      if (numbers[k][i] != checked_add(base, checked_mul(slope, probe_batch_sizes[k]))) return {};
    }
    line.base.push_back(base);
    line.slope.push_back(slope);
  }
  return line;
}

/// The position of the one number that varies, if only one does.
std::optional<size_t> sole_slope(const LinearInBatch& line) {
  if (std::ranges::count(line.slope, 0) + 1 != std::ssize(line.slope)) return {};
  return std::ranges::find_if(line.slope, [](int64_t slope) { return slope != 0; }) -
         line.slope.begin();
}

/// Views a constant as [outer, batch, inner], and returns the part for sample `index`.
OnnxValue sample_of(const OnnxValue& value, const Bytes& bytes, int64_t outer, int64_t batch,
                    int64_t index) {
  const Type type(value.type.dtype, {outer, 1, value.type.size() / outer / batch});
  const size_t row = type.byte_size() / outer;
  const Bytes part = Bytes::allocate(type.byte_size());
  for (int64_t i = 0; i < outer; ++i) {
    std::memcpy(part.data() + i * row, bytes.data() + (i * batch + index) * row, row);
  }
  return {value.name, type, Constant::stored(part)};
}

/// Walks the graphs for all the probed batch sizes side by side, and builds the general one.
class DynamicBatchBuilder {
 public:
  explicit DynamicBatchBuilder(PerBatch<OnnxGraph> graphs) : graphs_(std::move(graphs)) {
    result_.names = graphs_[0].names;
    result_.opset = graphs_[0].opset;
  }

  OnnxGraph finish() {
    result_.inputs = dynamic_ports(&OnnxGraph::inputs);
    for (size_t i = 0; i < graphs_[0].nodes.size(); ++i) add_node(i);
    result_.outputs = dynamic_ports(&OnnxGraph::outputs);
    return std::move(result_);
  }

 private:
  [[noreturn]] void refuse() const {
    unsupported(
        "layer '{}' can't be exported to ONNX with an open batch size: what it does "
        "depends on that size",
        result_.layer);
  }

  OnnxValues dynamic_ports(OnnxValues OnnxGraph::* ports) const {
    OnnxValues values = graphs_[0].*ports;
    for (size_t i = 0; i < values.size(); ++i) {
      SymShape& shape = values[i].type.shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        PerBatch<int64_t> extents{};
        for (size_t k = 0; k < probe_count; ++k) {
          const Shape& other = (graphs_[k].*ports)[i].type.shape;
          if (other.size() != shape.size()) refuse();
          extents[k] = other[axis];
        }
        if (std::ranges::count(extents, extents[0]) == probe_count) continue;
        shape[axis] = extents == probe_batch_sizes ? batch_extent : open_extent;
      }
    }
    return values;
  }

  void add_node(size_t index) {
    OnnxNode node = graphs_[0].nodes[index];
    result_.layer = node.layer;
    for (const OnnxGraph& graph : graphs_) {
      if (index >= graph.nodes.size()) refuse();
      const OnnxNode& other = graph.nodes[index];
      if (other.type != node.type || other.attributes != node.attributes ||
          other.outputs != node.outputs || other.inputs.size() != node.inputs.size()) {
        refuse();
      }
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      PerBatch<OnnxValue> values;
      for (size_t k = 0; k < probe_count; ++k) values[k] = graphs_[k].nodes[index].inputs[i];
      node.inputs[i] = generalise(values, node.type == "Reshape" && i == 1);
    }
    result_.nodes.push_back(std::move(node));
  }

  /// The batch size, as an int64 of rank 0.
  OnnxValue batch() {
    if (batch_) return batch_;
    for (const OnnxValue& input : result_.inputs) {
      const Shape& shape = input.type.shape;
      const int64_t axis = std::ranges::find(shape, batch_extent) - shape.begin();
      if (axis == std::ssize(shape)) continue;
      const OnnxValue extents = result_.add("Shape", {input});
      return batch_ = result_.add("Gather", {extents, integers({axis}, {DType::int64, {}})});
    }
    refuse();
  }

  OnnxValue evaluate(const LinearInBatch& line, const Shape& shape) {
    const Type type(DType::int64, shape);
    const OnnxValue scaled = result_.add("Mul", {batch(), integers(line.slope, type)});
    return result_.add("Add", {scaled, integers(line.base, type)});
  }

  /// Returns one value that equals each of `values` at its batch size. With `may_hold_open_extent`
  /// it is a Reshape's shape, in which a single varying extent can simply be -1.
  OnnxValue generalise(const PerBatch<OnnxValue>& values, bool may_hold_open_extent = false) {
    if (are_equal(values)) return values[0];
    const Type& type = values[0].type;
    PerBatch<Numbers> shapes;
    for (size_t k = 0; k < probe_count; ++k) {
      if (!values[k].constant || values[k].type.dtype != type.dtype) refuse();
      shapes[k] = values[k].type.shape;
    }
    if (std::ranges::count(shapes, Shape(type.shape)) != probe_count) {
      return generalise_per_sample(values, shapes);
    }

    if (!is_integer(type.dtype)) refuse();
    PerBatch<Numbers> numbers;
    std::ranges::transform(values, numbers.begin(), numbers_of);
    std::optional<LinearInBatch> line = fit_to_batch(numbers);
    if (!line) refuse();
    if (const auto open = sole_slope(*line); open && may_hold_open_extent) {
      line->base[*open] = -1;
      return int64_vector(line->base);
    }
    const OnnxValue result = evaluate(*line, type.shape);
    return type.dtype == DType::int64 ? result : result_.cast(result, type.dtype);
  }

  /// The same for a constant that grows along one axis, because it has a part for each sample.
  OnnxValue generalise_per_sample(const PerBatch<OnnxValue>& values,
                                  const PerBatch<Numbers>& shapes) {
    const std::optional<LinearInBatch> line = fit_to_batch(shapes);
    const std::optional<size_t> axis = line ? sole_slope(*line) : std::nullopt;
    if (!axis || line->base[*axis] != 0 || values[0].type.size() == 0) refuse();
    Shape shape = line->base;
    shape[*axis] = -1;
    // The batch may have been merged with the axis after it, or the one before.
    const int64_t outer = element_count(shapes[0], 0, static_cast<int>(*axis));
    for (const int64_t rows : {outer, outer * line->slope[*axis]}) {
      if (const OnnxValue all = expand_samples(values, rows)) return result_.reshape(all, shape);
    }
    refuse();
  }

  /// Computes a constant of [outer, batch, inner] in which each sample's part is the previous one's
  /// plus a fixed increment, which must be zero for floats. Returns an absent value for any other.
  OnnxValue expand_samples(const PerBatch<OnnxValue>& values, int64_t outer) {
    const DType dtype = values[0].type.dtype;
    PerBatch<OnnxValue> firsts;
    Numbers increment;
    for (size_t k = 0; k < probe_count; ++k) {
      const Bytes bytes = values[k].constant->bytes();
      OnnxValue last = firsts[k] = sample_of(values[k], bytes, outer, probe_batch_sizes[k], 0);
      for (int64_t i = 1; i < probe_batch_sizes[k]; ++i) {
        const OnnxValue next = sample_of(values[k], bytes, outer, probe_batch_sizes[k], i);
        if (is_integer(dtype)) {
          Numbers increments = numbers_of(next);
          std::ranges::transform(increments, numbers_of(last), increments.begin(), difference);
          if (!increment.empty() && increments != increment) return {};
          increment = std::move(increments);
        } else if (!are_equal(last, next)) {
          return {};
        }
        last = next;
      }
    }
    const OnnxValue first = generalise(firsts);
    if (std::ranges::count(increment, 0) == std::ssize(increment)) {
      return result_.add("Expand", {first, evaluate({{1, 0, 1}, {0, 1, 0}}, {3})});
    }
    OnnxValue index =
        result_.add("Range", {scalar(0, DType::int64), batch(), scalar(1, DType::int64)});
    index = result_.reshape(result_.cast(index, dtype), {-1, 1});
    return result_.add("Add",
                       {first, result_.add("Mul", {index, integers(increment, firsts[0].type)})});
  }

  PerBatch<OnnxGraph> graphs_;
  OnnxGraph result_;
  OnnxValue batch_;
};

}  // namespace

OnnxGraph with_dynamic_batch(std::array<OnnxGraph, probe_batch_sizes.size()> graphs) {
  return DynamicBatchBuilder(std::move(graphs)).finish();
}

}  // namespace falconet::onnx::writer
