// Lowers Softmax and Normalise.

#include "ops/reduction/normalisation.hpp"

#include <algorithm>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/normalisation/normalisation_kernels.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "base/sizes.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::cpu {
namespace {

using ops::Scalar;

AxisView softmax_view(const Node& node) {
  const int axis = node.as<ops::Softmax>()->axis;
  return {node.inputs[0].shape(), axis, axis + 1};
}

void add_table_softmax(const Node& node, StepBuilder& builder, const AxisView& shape) {
  const auto& functions = kernels<NormalisationKernels>(builder.target.isa);
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  TableSoftmax job{shape.extent, ops::softmax_table(x.scale(), node.as<ops::Softmax>()->beta),
                   1 / result.scale() * 0x1p-62F, ResultFormat(result)};
  const Workload load{shape.outer,
                      time_for(shape.size(), tuning::softmax_8_bit_element_ns) +
                          time_for(shape.outer, tuning::softmax_8_bit_row_ns),
                      bytes_for<float>(round_up(shape.extent, 16)), 256 * sizeof(int32_t)};
  add_parallel_step(
      builder, node, "softmax 8-bit", load,
      [softmax = x.dtype == DType::int8 ? functions.softmax_int8 : functions.softmax_uint8,
       job = std::move(job),
       result_size = size_of(result.dtype)](const Buffers& buffers, IndexRange rows) {
        const int64_t start = rows.begin * job.length;
        softmax(job, buffers.inputs[0] + start, buffers.outputs[0] + start * result_size,
                rows.size(), reinterpret_cast<float*>(buffers.scratch));
      });
}

/// The operands of a Map that is x * scale + shift. The shift may be absent.
struct Affine {
  Value scale;
  Value shift;
};

/// Matches a Map that is x * scale or x * scale + shift, where the scale and the shift each hold
/// one row of x, which is `length` elements.
std::optional<Affine> as_affine(const Node& node, Value x, int64_t length) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || map->shape != x.shape()) return std::nullopt;
  const ops::Expression& instructions = map->expression;
  const auto input = [&](int index) {
    return instructions[index].op == Scalar::input ? node.inputs[instructions[index].operands[0]]
                                                   : Value();
  };
  const auto is_row = [&](Value value) {
    if (!value || value == x || value.size() != length) return false;
    const auto first =
        std::ranges::find_if(value.shape(), [](int64_t extent) { return extent != 1; });
    return std::equal(first, value.shape().end(), x.shape().end() - (value.shape().end() - first));
  };
  const ops::Instruction& last = instructions.back();
  const bool shifts = last.op == Scalar::add;
  const int side = shifts && instructions[last.operands[0]].op != Scalar::mul ? 1 : 0;
  const ops::Instruction& product = shifts ? instructions[last.operands[side]] : last;
  if (product.op != Scalar::mul) return std::nullopt;
  const int x_side = input(product.operands[0]) == x ? 0 : 1;
  const Affine affine{input(product.operands[1 - x_side]),
                      shifts ? input(last.operands[1 - side]) : Value()};
  const bool matches = input(product.operands[x_side]) == x && is_row(affine.scale) &&
                       (!shifts || is_row(affine.shift));
  return matches ? std::optional(affine) : std::nullopt;
}

/// Adds a step that normalises rows. It absorbs a scale and shift that follow, as in layer
/// normalisation.
void add_normalised_rows(const Node& node, StepBuilder& builder, const NormaliseJob& job,
                         int64_t rows) {
  const Node* reader = builder.absorbable_reader(node.outputs[0]);
  const auto affine =
      reader != nullptr ? as_affine(*reader, node.outputs[0], job.extent) : std::nullopt;
  const Workload load{rows,
                      time_for(rows, tuning::normalise_row_ns +
                                         time_for(job.extent, tuning::normalise_row_element_ns))};
  Step& step = add_parallel_step(
      builder, node, affine ? "normalise + scale" : "normalise", load,
      [job, normalise = kernels<NormalisationKernels>(builder.target.isa).normalise_rows](
          const Buffers& buffers, IndexRange share) {
        const int64_t start = share.begin * job.extent;
        normalise(job, buffers.input<float>(0) + start, buffers.output<float>() + start,
                  share.size(), buffers.input<float>(1), buffers.input<float>(2));
      });
  step.inputs.resize(3);
  if (!affine) return;
  builder.absorb(*reader);
  step.inputs = {node.inputs[0], affine->scale, affine->shift};
  step.outputs = reader->outputs;
  for (const std::string_view origin : reader->origins) {
    if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
  }
}

}  // namespace

Refusal refuse_softmax(const Node& node, Target /*target*/) {
  if (!fits_lanes(node.inputs[0].dtype()) || !fits_lanes(node.outputs[0].dtype())) {
    return "its Softmax takes float32 and 8-bit types";
  }
  if (is_8_bit(node.inputs[0].dtype()) && softmax_view(node).inner != 1) {
    return "its 8-bit Softmax works along the last axis";
  }
  return std::nullopt;
}

void lower_softmax(const Node& node, StepBuilder& builder) {
  const AxisView shape = softmax_view(node);
  if (is_8_bit(node.inputs[0].dtype())) return add_table_softmax(node, builder, shape);
  const auto& functions = kernels<NormalisationKernels>(builder.target.isa);
  const float beta = node.as<ops::Softmax>()->beta;
  const double nanoseconds = time_for(shape.size(), tuning::softmax_element_ns);
  if (shape.inner == 1) {
    add_parallel_step(
        builder, node, "softmax",
        {shape.outer, nanoseconds + time_for(shape.outer, tuning::softmax_row_ns)},
        [=, softmax = functions.softmax_rows](const Buffers& buffers, IndexRange rows) {
          const int64_t start = rows.begin * shape.extent;
          softmax(buffers.input<float>(0) + start, buffers.output<float>() + start, rows.size(),
                  shape.extent, beta);
        });
    return;
  }
  static constexpr int64_t strip = tuning::softmax_strip_columns;
  const int64_t strips = ceil_div(shape.inner, strip);
  add_parallel_step(
      builder, node, "softmax of columns", {shape.outer * strips, nanoseconds},
      [=, softmax = functions.softmax_columns](const Buffers& buffers, IndexRange share) {
        for (int64_t unit = share.begin; unit < share.end; ++unit) {
          const int64_t left = unit % strips * strip;
          const int64_t start = unit / strips * shape.extent * shape.inner + left;
          softmax(buffers.input<float>(0) + start, buffers.output<float>() + start, shape.extent,
                  shape.inner, std::min(strip, shape.inner - left), beta);
        }
      });
}

Refusal refuse_normalise(const Node& node, Target /*target*/) {
  const Type& x = node.inputs[0].type();
  if (x.dtype == DType::float32 &&
      adjacent_axis_groups(node.as<ops::Normalise>()->axes, x.shape).size() == 1) {
    return std::nullopt;
  }
  return "its Normalise takes float32 and neighbouring axes";
}

void lower_normalise(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::Normalise>();
  const auto [begin, end] = adjacent_axis_groups(op.axes, node.inputs[0].shape()).front();
  const AxisView shape(node.inputs[0].shape(), begin, end);
  NormaliseJob job{shape.extent, shape.inner, op.epsilon, op.centred};
  if (shape.inner == 1) return add_normalised_rows(node, builder, job, shape.outer);
  job.fold = std::clamp<int64_t>(tuning::normalise_max_folded_width / shape.inner, 1,
                                 ceil_div(shape.extent, tuning::normalise_min_folded_rows));
  const Workload load{shape.outer, time_for(shape.size(), tuning::normalise_column_element_ns),
                      bytes_for<float>(2 * round_up(job.fold * job.inner, 16))};
  add_parallel_step(
      builder, node, "normalise columns", load,
      [job, normalise = kernels<NormalisationKernels>(builder.target.isa).normalise_columns](
          const Buffers& buffers, IndexRange share) {
        for (int64_t outer = share.begin; outer < share.end; ++outer) {
          const int64_t start = outer * job.extent * job.inner;
          normalise(job, buffers.input<float>(0) + start, buffers.output<float>() + start,
                    reinterpret_cast<float*>(buffers.scratch));
        }
      });
}

}  // namespace falconet::cpu
