// Einsum and Det. Einsum contracts its operands in pairs, from left to right, and each pair is
// transposed and reshaped into one batched MatMul.

#include <algorithm>
#include <cctype>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// An Einsum subscript, with one character for each axis. The axes that an ellipsis stands for have
/// the character codes ..., 2, 1, so that they align from the right as in broadcasting.
using Labels = std::string;

static_assert(max_rank < 'A');

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels ellipsis_labels(int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

/// Spells out a subscript's ellipsis, if it has one, as `ellipsis_rank` axes.
Labels expanded(Labels subscript, int64_t ellipsis_rank) {
  const size_t dots = subscript.find("...");
  if (dots != Labels::npos) subscript.erase(dots, 3);
  for (const char letter : subscript) {
    require(std::isalpha(static_cast<unsigned char>(letter)) != 0,
            "a subscript of its equation may hold only letters and one ellipsis");
  }
  return dots == Labels::npos ? subscript : subscript.insert(dots, ellipsis_labels(ellipsis_rank));
}

/// An operand of Einsum, or a partial result, with the label of each of its axes.
struct EinsumOperand {
  Value value;
  Labels labels;

  /// Returns its labels that are among `others` or, if `wanted` is false, those that aren't.
  Labels among(const Labels& others, bool wanted = true) const {
    Labels chosen = labels;
    std::erase_if(chosen, [&](char label) { return holds(others, label) != wanted; });
    return chosen;
  }
  SymShape extents(const Labels& chosen) const {
    SymShape shape;
    for (const char label : chosen) shape.push_back(value.shape()[labels.find(label)]);
    return shape;
  }
  Value ordered(const Labels& order) const {
    std::vector<int64_t> axes;
    for (const char label : order) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return transpose(value, axes);
  }
  /// Transposes and reshapes it to [batch, rows, columns], each of which merges the axes so
  /// labelled.
  Value grouped(const Labels& batch, const Labels& rows, const Labels& columns) const {
    return reshape(ordered(batch + rows + columns),
                   {element_count(extents(batch)), element_count(extents(rows)),
                    element_count(extents(columns))});
  }
};

/// Takes the diagonal wherever a label repeats, as in "ii". The two axes are merged into one, which
/// is sliced with a stride of extent + 1.
EinsumOperand without_repeats(EinsumOperand operand) {
  for (size_t second = operand.labels.size(); second-- > 0;) {
    const size_t first = operand.labels.find(operand.labels[second]);
    if (first == second) continue;
    SymShape shape = operand.value.shape();
    const int64_t extent = shape[first];
    require(shape[second] == extent, "axes with one letter have the extents {} and {}", extent,
            shape[second]);
    shape.erase(shape.begin() + static_cast<int64_t>(second));
    shape[first] = extent * extent;
    const auto axis = static_cast<int64_t>(first);
    const Value squares =
        reshape(move_axis(operand.value, static_cast<int64_t>(second), axis), shape);
    operand.value = slice(squares, axis, {0, extent, extent + 1});
    operand.labels.erase(second, 1);
  }
  return operand;
}

/// Sums over every axis whose label isn't `needed`.
EinsumOperand summed_to(const EinsumOperand& operand, const Labels& needed) {
  std::vector<int64_t> axes;
  for (const char label : operand.among(needed, false)) {
    axes.push_back(static_cast<int64_t>(operand.labels.find(label)));
  }
  return {reduce(Reduction::sum, operand.value, axes, false), operand.among(needed)};
}

/// Drops the axes of extent 1 along which `operand` is broadcast against `other`.
EinsumOperand unbroadcast(const EinsumOperand& operand, const EinsumOperand& other) {
  Labels kept = operand.labels;
  std::erase_if(kept, [&](char label) {
    return holds(other.labels, label) && operand.extents({label})[0] == 1 &&
           other.extents({label})[0] != 1;
  });
  return {reshape(operand.value, operand.extents(kept)), kept};
}

/// Multiplies two operands, and sums over each label that isn't `needed` later.
EinsumOperand contracted(EinsumOperand a, EinsumOperand b, const Labels& needed) {
  a = unbroadcast(a, b);
  b = unbroadcast(b, a);
  a = summed_to(a, needed + b.labels);
  b = summed_to(b, needed + a.labels);
  const Labels rows = a.among(b.labels, false);
  const Labels columns = b.among(a.labels, false);
  const Labels depth = a.among(needed, false);
  const Labels batch = a.among(rows + depth, false);
  require(a.extents(batch + depth) == b.extents(batch + depth),
          "axes with the same letters have the extents {} and {}", a.extents(batch + depth),
          b.extents(batch + depth));
  const Value left = a.grouped(batch, rows, depth);
  const Value right = b.grouped(batch, depth, columns);
  SymShape shape = a.extents(batch + rows);
  for (const int64_t extent : b.extents(columns)) shape.push_back(extent);
  return {reshape(depth.empty() ? left * right : matmul(left, right), shape),
          batch + rows + columns};
}

/// The labels of the result. An equation without an arrow keeps the letters that occur once.
Labels result_labels(const std::string& equation, const Labels& all) {
  const int64_t ellipsis_rank = std::ranges::count_if(
      ellipsis_labels(max_rank), [&](char label) { return holds(all, label); });
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) {
    Labels letters = all;
    std::erase_if(letters, [&](char label) {
      return label <= max_rank || std::ranges::count(all, label) > 1;
    });
    std::ranges::sort(letters);
    return ellipsis_labels(ellipsis_rank) + letters;
  }
  const Labels labels = expanded(equation.substr(arrow + 2), ellipsis_rank);
  for (const char label : labels) {
    require(holds(all, label) && std::ranges::count(labels, label) == 1,
            "the result's letter '{}' must occur once there, and in an input", label);
  }
  return labels;
}

Value translate_einsum(const LayerContext& layer) {
  constexpr size_t max_operands = 64;
  if (layer.inputs.size() > max_operands) {
    fail(Error::Kind::limit, "it has more than {} operands", max_operands);
  }
  std::string equation(layer.string("equation"));
  std::erase(equation, ' ');
  std::string subscripts = equation.substr(0, equation.find("->")) + ',';
  require(std::ranges::count(subscripts, ',') == std::ssize(layer.inputs),
          "the equation '{}' doesn't have a subscript for each of {} inputs", equation,
          layer.inputs.size());
  std::vector<EinsumOperand> operands;
  Labels all;
  for (const Value& x : layer.inputs) {
    const std::string subscript = subscripts.substr(0, subscripts.find(','));
    subscripts.erase(0, subscript.size() + 1);
    const Labels labels = expanded(subscript, x.rank() + 3 - std::ssize(subscript));
    require(std::ssize(labels) == x.rank(), "the subscript '{}' doesn't suit a tensor of rank {}",
            subscript, x.rank());
    all += labels;
    operands.push_back(without_repeats({widened(x), labels}));
  }
  const Labels result = result_labels(equation, all);
  EinsumOperand product = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    product = contracted(product, operands[i], needed);
  }
  return cast(summed_to(product, result).ordered(result), layer.input(0).dtype());
}

/// Gaussian elimination with partial pivoting, unrolled over the columns. The determinant is the
/// product of the pivots, negated for each exchange of rows.
Value translate_det(const LayerContext& layer) {
  constexpr int64_t max_order = 1024;
  const SymInt order = layer.input(0).dim(-2);
  require(layer.input(0).dim(-1) == order, "its matrices must be square");
  if (order > max_order) fail(Error::Kind::limit, "its matrices have more than {} rows", max_order);
  const SymShape batch(layer.input(0).shape().begin(), layer.input(0).shape().end() - 2);
  Value rows = reshape(widened(layer.input(0)), {element_count(batch), order, order});
  const Value one = scalar_like(rows, 1);
  Value product = broadcast(one, {rows.dim(0), 1, 1});
  for (int64_t left = order - 1; left >= 0; --left) {
    const Value best =
        arg_reduce(Reduction::arg_max, map(Scalar::abs, {slice(rows, 2, {0, 1})}), 1, true);
    const Value pivot_row = gather(rows, squeeze(best, {2}), 1, 1);
    const Value pivot = slice(pivot_row, 2, {0, 1});
    const Value is_first = map(Scalar::equal, {best, scalar_like(best, 0)});
    product = product * ops::select(is_first, pivot, -pivot);

    // The first row takes the pivot row's place among the others.
    const Value is_best =
        map(Scalar::equal, {iota(layer.graph, left, DType::int64, 1, 3) + 1.0, best});
    const Value others = ops::select(is_best, slice(rows, 1, {0, 1}), slice(rows, 1, {1, left}));
    const Value divisor = ops::select(map(Scalar::equal, {pivot, scalar_like(one, 0)}), one, pivot);
    rows = slice(others, 2, {1, left}) -
           slice(others, 2, {0, 1}) / divisor * slice(pivot_row, 2, {1, left});
  }
  return cast(reshape(product, batch), layer.input(0).dtype());
}

}  // namespace

OperatorTable linear_algebra_operators() {
  return {{"Det", translate_det}, {"Einsum", translate_einsum}};
}

}  // namespace falconet::onnx
