// Drafts of one model for several batch sizes have the same nodes, and differ in some constants:
// shapes, positions and what is repeated for each sample. Those are made to follow the batch.

#include <algorithm>
#include <cstring>
#include <optional>

#include "formats/onnx/export/steps.hpp"

namespace falconet::onnx::writer {
namespace {

constexpr size_t count = batches.size();

/// One thing, as it is for each of `batches`.
template <class T>
using Each = std::array<T, count>;

using Numbers = std::vector<int64_t>;

bool are_equal(const Term& a, const Term& b) {
  if (!a.constant || !b.constant) return !a.constant && !b.constant && a.name == b.name;
  if (a.type != b.type) return false;
  return a.constant->digest() == b.constant->digest() || a.constant->size() == 0 ||
         std::memcmp(a.constant->bytes().data(), b.constant->bytes().data(), a.constant->size()) ==
             0;
}

bool are_equal(const Each<Term>& terms) {
  return std::ranges::all_of(terms, [&](const Term& term) { return are_equal(terms[0], term); });
}

Numbers numbers_of(const Term& term) {
  const Bytes bytes = term.constant->bytes();
  Numbers numbers(term.type.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = load_integer(bytes.data(), term.type.dtype, i);
  }
  return numbers;
}

int64_t difference(int64_t a, int64_t b) { return a == b ? 0 : checked_add(a, checked_mul(b, -1)); }

/// Numbers that are base + slope * batch.
struct Line {
  Numbers base;
  Numbers slope;
};

std::optional<Line> line_through(const Each<Numbers>& numbers) {
  Line line;
  for (const Numbers& other : numbers) {
    if (other.size() != numbers[0].size()) return {};
  }
  for (size_t i = 0; i < numbers[0].size(); ++i) {
    const int64_t slope = difference(numbers[1][i], numbers[0][i]) / (batches[1] - batches[0]);
    const int64_t base = difference(numbers[0][i], checked_mul(slope, batches[0]));
    for (size_t k = 1; k < count; ++k) {
      if (numbers[k][i] != checked_add(base, checked_mul(slope, batches[k]))) return {};
    }
    line.base.push_back(base);
    line.slope.push_back(slope);
  }
  return line;
}

/// The position of the one number that varies, if only one does.
std::optional<size_t> sole_slope(const Line& line) {
  if (std::ranges::count(line.slope, 0) + 1 != std::ssize(line.slope)) return {};
  return std::ranges::find_if(line.slope, [](int64_t slope) { return slope != 0; }) -
         line.slope.begin();
}

/// Of a constant that is seen as [outer, batch, inner], the part for one sample.
Term sample_of(const Term& term, const Bytes& bytes, int64_t outer, int64_t batch, int64_t index) {
  const Type type(term.type.dtype, {outer, 1, term.type.size() / outer / batch});
  const size_t row = type.byte_size() / outer;
  const Bytes part = Bytes::allocate(type.byte_size());
  for (int64_t i = 0; i < outer; ++i) {
    std::memcpy(part.data() + i * row, bytes.data() + (i * batch + index) * row, row);
  }
  return {term.name, type, Constant::stored(part)};
}

class Opener {
 public:
  explicit Opener(Each<Draft> drafts) : drafts_(std::move(drafts)) {
    result_.names = drafts_[0].names;
    result_.opset = drafts_[0].opset;
  }

  Draft finish() {
    result_.inputs = opened_ports(&Draft::inputs);
    for (size_t i = 0; i < drafts_[0].nodes.size(); ++i) add_node(i);
    result_.outputs = opened_ports(&Draft::outputs);
    return std::move(result_);
  }

 private:
  [[noreturn]] void refuse() const {
    unsupported(
        "layer '{}' can't be exported to ONNX with an open batch size: what it does "
        "depends on that size",
        result_.layer);
  }

  Terms opened_ports(Terms Draft::* ports) const {
    Terms terms = drafts_[0].*ports;
    for (size_t i = 0; i < terms.size(); ++i) {
      Shape& shape = terms[i].type.shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        Each<int64_t> extents{};
        for (size_t k = 0; k < count; ++k) {
          const Shape& other = (drafts_[k].*ports)[i].type.shape;
          if (other.size() != shape.size()) refuse();
          extents[k] = other[axis];
        }
        if (std::ranges::count(extents, extents[0]) == count) continue;
        shape[axis] = extents == batches ? batch_extent : open_extent;
      }
    }
    return terms;
  }

  void add_node(size_t index) {
    DraftNode node = drafts_[0].nodes[index];
    result_.layer = node.layer;
    for (const Draft& draft : drafts_) {
      if (index >= draft.nodes.size()) refuse();
      const DraftNode& other = draft.nodes[index];
      if (other.type != node.type || other.attributes != node.attributes ||
          other.outputs != node.outputs || other.inputs.size() != node.inputs.size()) {
        refuse();
      }
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Each<Term> terms;
      for (size_t k = 0; k < count; ++k) terms[k] = drafts_[k].nodes[index].inputs[i];
      node.inputs[i] = follow(terms, node.type == "Reshape" && i == 1);
    }
    result_.nodes.push_back(std::move(node));
  }

  /// The batch size, as an int64 of rank 0.
  Term batch() {
    if (batch_) return batch_;
    for (const Term& input : result_.inputs) {
      const Shape& shape = input.type.shape;
      const int64_t axis = std::ranges::find(shape, batch_extent) - shape.begin();
      if (axis == std::ssize(shape)) continue;
      const Term extents = result_.add("Shape", {input});
      return batch_ = result_.add("Gather", {extents, integers({axis}, {DType::int64, {}})});
    }
    refuse();
  }

  Term evaluate(const Line& line, const Shape& shape) {
    const Type type(DType::int64, shape);
    const Term product = result_.add("Mul", {batch(), integers(line.slope, type)});
    return result_.add("Add", {product, integers(line.base, type)});
  }

  /// One term that is each of these for its batch size.
  Term follow(const Each<Term>& terms, bool may_hold_open_extent = false) {
    if (are_equal(terms)) return terms[0];
    const Type& type = terms[0].type;
    Each<Numbers> shapes;
    for (size_t k = 0; k < count; ++k) {
      if (!terms[k].constant || terms[k].type.dtype != type.dtype) refuse();
      shapes[k] = terms[k].type.shape;
    }
    if (std::ranges::count(shapes, type.shape) != count) return follow_samples(terms, shapes);

    if (!is_integer(type.dtype)) refuse();
    Each<Numbers> numbers;
    std::ranges::transform(terms, numbers.begin(), numbers_of);
    std::optional<Line> line = line_through(numbers);
    if (!line) refuse();
    if (const auto open = sole_slope(*line); open && may_hold_open_extent) {
      line->base[*open] = -1;
      return list(line->base);
    }
    const Term result = evaluate(*line, type.shape);
    return type.dtype == DType::int64 ? result : result_.cast(result, type.dtype);
  }

  /// For constants that have a part for each sample.
  Term follow_samples(const Each<Term>& terms, const Each<Numbers>& shapes) {
    const std::optional<Line> line = line_through(shapes);
    const std::optional<size_t> axis = line ? sole_slope(*line) : std::nullopt;
    if (!axis || line->base[*axis] != 0 || terms[0].type.size() == 0) refuse();
    Shape shape = line->base;
    shape[*axis] = -1;
    // The batch may have been merged with the axis after it, or the one before.
    const int64_t outer = element_count(shapes[0], 0, static_cast<int>(*axis));
    for (const int64_t rows : {outer, outer * line->slope[*axis]}) {
      if (const Term all = spread(terms, rows)) return result_.reshape(all, shape);
    }
    refuse();
  }

  /// [outer, batch, inner], where each sample's part is the last one's plus a step. Else absent.
  Term spread(const Each<Term>& terms, int64_t outer) {
    const DType dtype = terms[0].type.dtype;
    Each<Term> firsts;
    Numbers step;
    for (size_t k = 0; k < count; ++k) {
      const Bytes bytes = terms[k].constant->bytes();
      Term last = firsts[k] = sample_of(terms[k], bytes, outer, batches[k], 0);
      for (int64_t i = 1; i < batches[k]; ++i) {
        const Term next = sample_of(terms[k], bytes, outer, batches[k], i);
        if (is_integer(dtype)) {
          Numbers steps = numbers_of(next);
          std::ranges::transform(steps, numbers_of(last), steps.begin(), difference);
          if (!step.empty() && steps != step) return {};
          step = std::move(steps);
        } else if (!are_equal(last, next)) {
          return {};
        }
        last = next;
      }
    }
    const Term first = follow(firsts);
    if (std::ranges::count(step, 0) == std::ssize(step)) {
      return result_.add("Expand", {first, evaluate({{1, 0, 1}, {0, 1, 0}}, {3})});
    }
    Term index = result_.add("Range", {scalar(0, DType::int64), batch(), scalar(1, DType::int64)});
    index = result_.reshape(result_.cast(index, dtype), {-1, 1});
    return result_.add("Add", {first, result_.add("Mul", {index, integers(step, firsts[0].type)})});
  }

  Each<Draft> drafts_;
  Draft result_;
  Term batch_;
};

}  // namespace

Draft open_batch(std::array<Draft, batches.size()> drafts) {
  return Opener(std::move(drafts)).finish();
}

}  // namespace falconet::onnx::writer
