// Operators that read a shape (SHAPE, RANK, BROADCAST_ARGS) or create a tensor: FILL, ZEROS_LIKE,
// RANGE, ONE_HOT, the diagonal matrices, and random numbers.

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

Value as_vector(Graph& graph, const SymShape& shape) {
  return graph.shape_tensor({DType::int64, {std::ssize(shape)}}, shape);
}

Value translate_shape(const Inputs& in) { return as_vector(in.graph(), in[0].shape()); }
Value translate_rank(const Inputs& in) { return in.graph().scalar(in[0].rank(), DType::int32); }

Value translate_broadcast_args(const Inputs& in) {
  return as_vector(in.graph(), broadcast_shapes(in[0].sym_integers(), in[1].sym_integers()));
}

Value translate_zeros_like(const Inputs& in) {
  return filled(in.graph(), in[0].type(), in[0].type().zero_point());
}

Value translate_fill(const Inputs& in) {
  return broadcast(reshape(in[1], {}), in[0].sym_integers());
}

Value translate_range(const Inputs& in) {
  return range(raw(in[0]), raw(in[1]), raw(in[2]), in[0].dtype());
}

/// The inputs are the indices, the depth, and the on and off values. Options: axis.
LayerTranslation parse_one_hot(const Layer& layer) {
  return [axis = layer.options.integer(0)](const Inputs& in) {
    return one_hot(in[0], in[1].integer(), axis, in[2], in[3]);
  };
}

Value is_diagonal(Graph& graph, int64_t rows, int64_t columns) {
  return map(Scalar::equal,
             {iota(graph, rows, DType::int64, 0, 2), iota(graph, columns, DType::int64)});
}

Value translate_matrix_diag(const Inputs& in) {
  const Value x = raw(in[0]);
  return ops::select(is_diagonal(in.graph(), x.dim(-1), x.dim(-1)), unsqueeze(x, {-1}),
                     scalar_like(x, 0));
}

Value translate_matrix_set_diag(const Inputs& in) {
  const Value x = raw(in[0]);
  const SymInt rows = x.dim(-2);
  const SymInt columns = x.dim(-1);
  SymShape needed(x.shape().begin(), x.shape().end() - 1);
  needed.back() = std::min(rows, columns);
  require(in[1].shape() == needed, "its diagonal must have the shape {}", needed);
  return ops::select(is_diagonal(in.graph(), rows, columns),
                     unsqueeze(raw(in[1]), {rows <= columns ? -1 : -2}), x);
}

/// Options: seed, seed2. If both are 0, the generator is unseeded.
Random generator_of(const Table& options) {
  const auto first = options.scalar<uint64_t>(0);
  const auto second = options.scalar<uint64_t>(1);
  Random op;
  if (first != 0 || second != 0) op.seed = first ^ std::rotl(second, 32);
  return op;
}

template <bool normal>
LayerTranslation parse_random(const Layer& layer) {
  return [generator = generator_of(layer.options)](const Inputs& in) {
    Random op = generator;
    op.shape = in[0].sym_integers();
    op.normal = normal;
    return in.graph().apply(std::move(op), {});
  };
}

LayerTranslation parse_multinomial(const Layer& layer) {
  return [generator = generator_of(layer.options)](const Inputs& in) {
    return multinomial(real_values(in[0]), in[1].integer(), generator.seed, DType::int32);
  };
}

constexpr auto creation_entries = std::to_array<OperatorEntry>({
    {77, "SHAPE", ignoring_options<translate_shape, 0>},
    {85, "ONE_HOT", parse_one_hot},
    {93, "ZEROS_LIKE", no_options<translate_zeros_like>},
    {94, "FILL", no_options<translate_fill>},
    {96, "RANGE", no_options<translate_range>},
    {110, "RANK", no_options<translate_rank>},
    {113, "MATRIX_DIAG", no_options<translate_matrix_diag>},
    {115, "MATRIX_SET_DIAG", no_options<translate_matrix_set_diag>},
    {145, "BROADCAST_ARGS", no_options<translate_broadcast_args>},
    {146, "RANDOM_STANDARD_NORMAL", parse_random<true>},
    {148, "RANDOM_UNIFORM", parse_random<false>},
    {149, "MULTINOMIAL", parse_multinomial},
});

}  // namespace

std::span<const OperatorEntry> creation_operators() { return creation_entries; }

}  // namespace falconet::tflite
