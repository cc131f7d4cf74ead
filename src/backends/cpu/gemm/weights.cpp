#include "backends/cpu/gemm/weights.hpp"

#include <algorithm>
#include <cstring>

#include "base/sizes.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

void mix_element_type(Digest& digest, const ElementType& element) {
  digest.mix(static_cast<uint64_t>(element.dtype));
  if (!element.is_quantised()) return;
  digest.mix(std::as_bytes(std::span(element.quantisation->scales)))
      .mix(std::as_bytes(std::span(element.quantisation->zero_points)));
}

}  // namespace

ContractionOperands::ContractionOperands(const Node& node)
    : x(node.inputs[0]),
      weights(node.inputs[1]),
      bias(ops::optional_input(node.inputs, 2)),
      zero_point(ops::optional_input(node.inputs, 3)),
      result(node.outputs[0].type().element()) {}

bool ContractionOperands::sums_fit_int32(int64_t depth) const {
  const int64_t room = INT32_MAX - depth * 255 * (is_8_bit(x.dtype()) ? 255 : 32768);
  if (room < 0 || !bias) return room >= 0;
  return bias.is_constant() &&
         std::ranges::all_of(bias.integers(), [&](int64_t b) { return b >= -room && b <= room; });
}

GemmProblem ContractionOperands::worst_case_problem() const {
  return {.x = x.dtype(),
          .weights = weights.dtype(),
          .result = result.dtype,
          .is_result_quantised = result.is_quantised(),
          .has_run_time_zero_point = static_cast<bool>(zero_point)};
}

GemmProblem ContractionOperands::problem(int64_t depth) const {
  GemmProblem problem = worst_case_problem();
  problem.sums_fit_int32 = is_integer(x.dtype()) && sums_fit_int32(depth);
  const Type& type = weights.type();
  problem.has_one_weight_zero_point =
      !type.is_per_axis() ||
      std::ranges::count(type.quantisation->zero_points, type.zero_point()) ==
          std::ssize(type.quantisation->zero_points);
  problem.gains_from_int8_weights = weights.is_constant() && weights.rank() == 2 &&
                                    weights.size() >= tuning::gemm_min_weights_kept_as_int8 &&
                                    problem.has_one_weight_zero_point &&
                                    type.zero_point() == int8_offset(type.dtype);
  return problem;
}

bool ContractionOperands::has_7_bit_weights(WeightCache& cache) const {
  if (!is_8_bit(weights.dtype()) || !weights.is_constant()) return false;
  SharedConstant stored = weights.constant();
  if (!stored->is_stored() && weights.rank() == 2)
    stored = stored->untransposed({weights.dim(0), weights.dim(1)});
  if (stored == nullptr || !stored->is_stored()) return false;
  const int lowest = int8_offset(weights.dtype()) - 64;
  const auto are_small = [lowest](const Bytes& bytes) {
    return std::ranges::all_of(std::span(bytes.as<const uint8_t>(), bytes.size()),
                               [lowest](int code) { return ((code - lowest) & 0xff) <= 128; });
  };
  return cache.test_stored_bytes(*stored, Digest().mix("7 bits").mix(lowest), are_small);
}

Digest ContractionOperands::digest(std::string_view purpose, Target target) const {
  Digest digest = Digest().mix(purpose).mix(target.name()).mix(zero_point ? 1 : 0);
  digest.mix(weights.constant()->digest())
      .mix(std::as_bytes(std::span<const int64_t>(Shape(weights.shape()))));
  if (bias) digest.mix(bias.constant()->digest()).mix(static_cast<uint64_t>(bias.dtype()));
  for (const ElementType* element : {&x.type().element(), &weights.type().element(), &result})
    mix_element_type(digest, *element);
  return digest;
}

WeightPacker::WeightPacker(const ContractionOperands& operands, PanelLayout layout, int64_t groups,
                           bool depth_is_innermost)
    : layout(std::move(layout)),
      groups(groups),
      x_(operands.x.type()),
      weights_(operands.weights.type()),
      result_(operands.result),
      bias_type_(operands.bias ? operands.bias.dtype() : DType::int32),
      depth_is_innermost_(depth_is_innermost),
      zero_(operands.zero_point ? 0
                                : zero_point_in_a(this->layout.kernel, x_.dtype, x_.zero_point())) {
}

WeightMatrix WeightPacker::matrix_of(int64_t group, const std::byte* weights) const {
  const int64_t depth = layout.segments * layout.segment_length;
  WeightMatrix b{weights, &weights_, depth_is_innermost_ ? 1 : groups * layout.columns,
                 depth_is_innermost_ ? depth : 1, group * layout.columns};
  b.data += b.first_channel * b.column_stride * static_cast<int64_t>(size_of(weights_.dtype));
  return b;
}

std::span<const std::byte> WeightPacker::source_of(const std::byte* weights, int64_t panel) const {
  if (!depth_is_innermost_ || panel >= groups * layout.panels()) return {};
  const WeightMatrix b = matrix_of(panel / layout.panels(), weights);
  const IndexRange columns = layout.columns_of(panel % layout.panels());
  const size_t column_bytes = b.column_stride * size_of(weights_.dtype);
  return {b.data + columns.begin * column_bytes,
          static_cast<size_t>(columns.size()) * column_bytes};
}

void WeightPacker::pack(const std::byte* weights, const std::byte* bias, IndexRange panels,
                        std::byte* packed) const {
  const ColumnData data = column_data(packed);
  const DType accumulator_type = layout.kernel.accumulator_type;
  const bool is_long = panel_bytes() > tuning::packing_max_unchecked_bytes;
  for (int64_t index = panels.begin; index < panels.end; ++index) {
    if (is_long && should_stop()) return;
    const int64_t group = index / layout.panels();
    const int64_t panel = index % layout.panels();
    const IndexRange columns = layout.columns_of(panel);
    const int64_t first = group * layout.padded_columns + columns.begin;
    const WeightMatrix b = matrix_of(group, weights);
    layout.kernel.pack(layout, panel, b, packed + panel_offset(first), data.sums + first);

    for (int64_t i = 0; i < layout.width_of(panel); ++i) {
      const bool real = i < columns.size();
      const int64_t channel = b.first_channel + columns.begin + i;
      const int64_t at = first + i;
      if (is_float(accumulator_type)) {
        store_real(data.bias, accumulator_type, at,
                   real && bias != nullptr ? load_real(bias, x_.dtype, channel) : 0);
        continue;
      }
      if (!real) data.sums[at] = 0;
      int64_t sum = real && bias != nullptr ? load_integer(bias, bias_type_, channel) : 0;
      sum -= int64_t{zero_} * data.sums[at];
      store_integer(data.bias, accumulator_type, at, sum);
      data.multipliers[at] = real && result_.is_quantised()
                                 ? ops::channel_multiplier(x_, weights_, result_, channel)
                                 : 0;
    }
  }
}

void WeightPacker::unpack(const std::byte* packed, std::byte* weights) const {
  for (int64_t group = 0; group < groups; ++group) {
    const WeightMatrix b = matrix_of(group, weights);
    for (int64_t panel = 0; panel < layout.panels(); ++panel) {
      const int64_t first = group * layout.padded_columns + layout.starts[panel];
      unpack_panel(layout, panel, packed + layout.offset_of(first), b,
                   weights + (b.data - weights));
    }
  }
}

Packing WeightPacker::packing_of(const ContractionOperands& operands) const {
  const auto packer = std::make_shared<WeightPacker>(*this);
  Packing::Source weights{operands.weights.constant()};
  // Packing reads either order, so a transpose that was folded need never be computed.
  MatrixShape shape{layout.segments * layout.segment_length, groups * layout.columns};
  if (depth_is_innermost_) std::swap(shape.rows, shape.columns);
  if (SharedConstant original = weights.constant->untransposed(shape)) {
    weights.constant = std::move(original);
    packer->depth_is_innermost_ = !depth_is_innermost_;
  }
  if (packer->depth_is_innermost_) {
    weights.first_byte_of = [this](int64_t unit) {
      const int64_t column =
          unit / layout.panels() * layout.columns + layout.starts[unit % layout.panels()];
      return column * layout.segments * layout.segment_length * size_of(weights_.dtype);
    };
  }
  if (can_unpack(layout.kernel)) {
    weights.unpack = [packer](const std::byte* packed, std::byte* bytes) {
      packer->unpack(packed, bytes);
    };
  }
  return {
      .size = addressable(byte_size()),
      .units = groups * layout.panels(),
      .sources = {std::move(weights)},
      .pack = [packer, bias = operands.bias ? operands.bias.bytes() : Bytes()](
                  std::span<const Bytes> sources, int64_t begin, int64_t end, std::byte* packed) {
        packer->pack(sources[0].data(), bias.data(), {begin, end}, packed);
      }};
}

std::shared_ptr<const Bytes> WeightPacker::pack_once(const ContractionOperands& operands,
                                                     const StepBuilder& builder) const {
  const Digest key = operands.digest("panels", builder.target)
                         .mix(layout.kernel.name)
                         .mix(layout.segments)
                         .mix(groups)
                         .mix(depth_is_innermost_ ? 1 : 0);
  return builder.context.weights.pack(key, builder.context.threads,
                                      [&] { return packing_of(operands); });
}

}  // namespace falconet::cpu
