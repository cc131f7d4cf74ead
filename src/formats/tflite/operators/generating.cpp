// Operators that read a shape, or make a tensor from one.

#include <array>
#include <bit>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

Value as_vector(Graph& graph, const Shape& shape) {
  return graph.integers(shape, {DType::int64, {std::ssize(shape)}});
}

Value shape_of(const Inputs& in) { return as_vector(in.graph(), in[0].shape()); }
Value rank_of(const Inputs& in) { return in.graph().scalar(in[0].rank(), DType::int32); }

Value common_shape(const Inputs& in) {
  return as_vector(in.graph(), broadcast_shapes(in[0].integers(), in[1].integers()));
}

Value zeros_like(const Inputs& in) {
  return filled(in.graph(), in[0].type(), in[0].type().zero_point());
}

Value repeated(const Inputs& in) { return broadcast(reshape(in[1], {}), in[0].integers()); }

Value counted(const Inputs& in) { return range(raw(in[0]), raw(in[1]), raw(in[2]), in[0].dtype()); }

Rule one_hot_encoding(const Layer& layer) {
  return [axis = layer.options.integer(0)](const Inputs& in) {
    return one_hot(in[0], in[1].integer(), axis, in[2], in[3]);
  };
}

Value is_diagonal(Graph& graph, int64_t rows, int64_t columns) {
  return map(Scalar::equal,
             {iota(graph, rows, DType::int64, 0, 2), iota(graph, columns, DType::int64)});
}

Value diagonal_matrix(const Inputs& in) {
  const Value x = raw(in[0]);
  return ops::select(is_diagonal(in.graph(), x.dim(-1), x.dim(-1)), unsqueeze(x, {-1}),
                     scalar_like(x, 0));
}

Value with_diagonal(const Inputs& in) {
  const Value x = raw(in[0]);
  const int64_t rows = x.dim(-2);
  const int64_t columns = x.dim(-1);
  Shape needed(x.shape().begin(), x.shape().end() - 1);
  needed.back() = std::min(rows, columns);
  require(in[1].shape() == needed, "its diagonal must have the shape {}", needed);
  return ops::select(is_diagonal(in.graph(), rows, columns),
                     unsqueeze(raw(in[1]), {rows <= columns ? -1 : -2}), x);
}

/// Two seeds of 0 mean none.
Random generator_of(const Table& options) {
  const auto first = options.scalar<uint64_t>(0);
  const auto second = options.scalar<uint64_t>(1);
  Random op;
  if (first != 0 || second != 0) op.seed = first ^ std::rotl(second, 32);
  return op;
}

template <bool normal>
Rule random_numbers(const Layer& layer) {
  return [generator = generator_of(layer.options)](const Inputs& in) {
    Random op = generator;
    op.shape = in[0].integers();
    op.normal = normal;
    return in.graph().apply(std::move(op), {});
  };
}

Rule random_classes(const Layer& layer) {
  return [generator = generator_of(layer.options)](const Inputs& in) {
    return multinomial(real(in[0]), in[1].integer(), generator.seed, DType::int32);
  };
}

constexpr auto generating_entries = std::to_array<OperatorEntry>({
    {77, "SHAPE", ignoring<shape_of, 0>},
    {85, "ONE_HOT", one_hot_encoding},
    {93, "ZEROS_LIKE", plain<zeros_like>},
    {94, "FILL", plain<repeated>},
    {96, "RANGE", plain<counted>},
    {110, "RANK", plain<rank_of>},
    {113, "MATRIX_DIAG", plain<diagonal_matrix>},
    {115, "MATRIX_SET_DIAG", plain<with_diagonal>},
    {145, "BROADCAST_ARGS", plain<common_shape>},
    {146, "RANDOM_STANDARD_NORMAL", random_numbers<true>},
    {148, "RANDOM_UNIFORM", random_numbers<false>},
    {149, "MULTINOMIAL", random_classes},
});

}  // namespace

std::span<const OperatorEntry> generating_operators() { return generating_entries; }

}  // namespace falconet::tflite
