// Einsum and Det.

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

/// One letter for each axis. The axes of an ellipsis have the codes ..., 2, 1.
using Labels = std::string;

static_assert(max_rank < 'A');

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels ellipsis_labels(int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

/// Spells out a subscript's ellipsis, if it has one, as `hidden` axes.
Labels expanded(Labels subscript, int64_t hidden) {
  const size_t dots = subscript.find("...");
  if (dots != Labels::npos) subscript.erase(dots, 3);
  for (const char letter : subscript) {
    require(std::isalpha(static_cast<unsigned char>(letter)) != 0,
            "a subscript of its equation may hold only letters and one ellipsis");
  }
  return dots == Labels::npos ? subscript : subscript.insert(dots, ellipsis_labels(hidden));
}

struct Term {
  Value value;
  Labels labels;

  /// Its labels that are among `others`, or those that aren't.
  Labels among(const Labels& others, bool wanted = true) const {
    Labels chosen = labels;
    std::erase_if(chosen, [&](char label) { return holds(others, label) != wanted; });
    return chosen;
  }
  Shape extents(const Labels& chosen) const {
    Shape shape;
    for (const char label : chosen) shape.push_back(value.shape()[labels.find(label)]);
    return shape;
  }
  Value ordered(const Labels& order) const {
    std::vector<int64_t> axes;
    for (const char label : order) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return transpose(value, axes);
  }
  /// As a stack of matrices.
  Value grouped(const Labels& batch, const Labels& rows, const Labels& columns) const {
    return reshape(ordered(batch + rows + columns),
                   {element_count(extents(batch)), element_count(extents(rows)),
                    element_count(extents(columns))});
  }
};

/// Takes the diagonal wherever a label repeats.
Term without_repeats(Term term) {
  for (size_t second = term.labels.size(); second-- > 0;) {
    const size_t first = term.labels.find(term.labels[second]);
    if (first == second) continue;
    Shape shape = term.value.shape();
    const int64_t extent = shape[first];
    require(shape[second] == extent, "axes with one letter have the extents {} and {}", extent,
            shape[second]);
    shape.erase(shape.begin() + static_cast<int64_t>(second));
    shape[first] = extent * extent;
    const auto axis = static_cast<int64_t>(first);
    const Value squares = reshape(move_axis(term.value, static_cast<int64_t>(second), axis), shape);
    term.value = slice(squares, axis, {0, extent, extent + 1});
    term.labels.erase(second, 1);
  }
  return term;
}

Term summed_to(const Term& term, const Labels& needed) {
  std::vector<int64_t> axes;
  for (const char label : term.among(needed, false)) {
    axes.push_back(static_cast<int64_t>(term.labels.find(label)));
  }
  return {reduce(Reduction::sum, term.value, axes, false), term.among(needed)};
}

/// Drops the axes of extent 1 along which `term` is broadcast against `other`.
Term unbroadcast(const Term& term, const Term& other) {
  Labels kept = term.labels;
  std::erase_if(kept, [&](char label) {
    return holds(other.labels, label) && term.extents({label})[0] == 1 &&
           other.extents({label})[0] != 1;
  });
  return {reshape(term.value, term.extents(kept)), kept};
}

/// The product of two terms, summed over each label that isn't `needed` later.
Term contracted(Term a, Term b, const Labels& needed) {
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
  Shape shape = a.extents(batch + rows);
  for (const int64_t extent : b.extents(columns)) shape.push_back(extent);
  return {reshape(depth.empty() ? left * right : matmul(left, right), shape),
          batch + rows + columns};
}

/// The labels of the result. An equation without an arrow keeps the letters that occur once.
Labels result_labels(const std::string& equation, const Labels& all) {
  const int64_t hidden = std::ranges::count_if(ellipsis_labels(max_rank),
                                               [&](char label) { return holds(all, label); });
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) {
    Labels letters = all;
    std::erase_if(letters, [&](char label) {
      return label <= max_rank || std::ranges::count(all, label) > 1;
    });
    std::ranges::sort(letters);
    return ellipsis_labels(hidden) + letters;
  }
  const Labels labels = expanded(equation.substr(arrow + 2), hidden);
  for (const char label : labels) {
    require(holds(all, label) && std::ranges::count(labels, label) == 1,
            "the result's letter '{}' must occur once there, and in an input", label);
  }
  return labels;
}

Value einsum(const Site& n) {
  constexpr size_t max_operands = 64;
  if (n.inputs.size() > max_operands) {
    fail(Error::Kind::limit, "it has more than {} operands", max_operands);
  }
  std::string equation(n.string("equation"));
  std::erase(equation, ' ');
  std::string subscripts = equation.substr(0, equation.find("->")) + ',';
  require(std::ranges::count(subscripts, ',') == std::ssize(n.inputs),
          "the equation '{}' doesn't have a subscript for each of {} inputs", equation,
          n.inputs.size());
  std::vector<Term> terms;
  Labels all;
  for (const Value& x : n.inputs) {
    const std::string subscript = subscripts.substr(0, subscripts.find(','));
    subscripts.erase(0, subscript.size() + 1);
    const Labels labels = expanded(subscript, x.rank() + 3 - std::ssize(subscript));
    require(std::ssize(labels) == x.rank(), "the subscript '{}' doesn't suit a tensor of rank {}",
            subscript, x.rank());
    all += labels;
    terms.push_back(without_repeats({widened(x), labels}));
  }
  const Labels result = result_labels(equation, all);
  Term product = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    product = contracted(product, terms[i], needed);
  }
  return cast(summed_to(product, result).ordered(result), n[0].dtype());
}

/// Gaussian elimination with partial pivoting, written out a column at a time.
Value determinant(const Site& n) {
  constexpr int64_t max_order = 1024;
  const int64_t order = n[0].dim(-2);
  require(n[0].dim(-1) == order, "its matrices must be square");
  if (order > max_order) fail(Error::Kind::limit, "its matrices have more than {} rows", max_order);
  const Shape batch(n[0].shape().begin(), n[0].shape().end() - 2);
  Value rows = reshape(widened(n[0]), {element_count(batch), order, order});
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
    const Value is_best = map(Scalar::equal, {iota(n.graph, left, DType::int64, 1, 3) + 1.0, best});
    const Value others = ops::select(is_best, slice(rows, 1, {0, 1}), slice(rows, 1, {1, left}));
    const Value divisor = ops::select(map(Scalar::equal, {pivot, scalar_like(one, 0)}), one, pivot);
    rows = slice(others, 2, {1, left}) -
           slice(others, 2, {0, 1}) / divisor * slice(pivot_row, 2, {1, left});
  }
  return cast(reshape(product, batch), n[0].dtype());
}

}  // namespace

Rules linear_algebra_rules() { return {{"Det", determinant}, {"Einsum", einsum}}; }

}  // namespace falconet::onnx
