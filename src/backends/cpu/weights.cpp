#include "backends/cpu/weights.hpp"

#include <algorithm>
#include <cstring>

#include "ops/linear/contraction.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

void mix(Digest& digest, const ElementType& element) {
  digest.mix(static_cast<uint64_t>(element.dtype));
  if (!element.is_quantised()) return;
  digest.mix(std::as_bytes(std::span(element.quantisation->scales)))
      .mix(std::as_bytes(std::span(element.quantisation->zero_points)));
}

}  // namespace

Operands::Operands(const Node& node)
    : x(node.inputs[0]),
      weights(node.inputs[1]),
      bias(ops::optional_input(node.inputs, 2)),
      zero_point(ops::optional_input(node.inputs, 3)),
      result(node.outputs[0].type().element()) {}

bool Operands::fits_32_bits(int64_t depth) const {
  const int64_t room = INT32_MAX - depth * 255 * (is_8_bit(x.dtype()) ? 255 : 32768);
  if (room < 0 || !bias) return room >= 0;
  return bias.is_constant() &&
         std::ranges::all_of(bias.integers(), [&](int64_t b) { return b >= -room && b <= room; });
}

Arithmetic Operands::arithmetic(int64_t depth, Target target) const {
  if (x.dtype() == DType::float32) return Arithmetic::floats;
  if (x.dtype() == DType::float16) return Arithmetic::halves;
  if (!is_8_bit(x.dtype()) || size_of(result.dtype) == 2 || !fits_32_bits(depth))
    return Arithmetic::wide;
  const Type& type = weights.type();
  const bool one_zero_point =
      !type.is_per_axis() ||
      std::ranges::count(type.quantisation->zero_points, type.zero_point()) ==
          std::ssize(type.quantisation->zero_points);
  return target.dot_products && one_zero_point ? Arithmetic::bytes : Arithmetic::shorts;
}

Bytes Operands::weight_bytes() const {
  const Bytes& stored = weights.constant()->stored_bytes();
  return stored.data() != nullptr ? stored : weights.bytes();
}

Digest Operands::digest(std::string_view purpose, Target target) const {
  Digest digest = Digest().mix(purpose).mix(target.name()).mix(zero_point ? 1 : 0);
  digest.mix(weights.constant()->digest()).mix(std::as_bytes(std::span(weights.shape())));
  if (bias) digest.mix(bias.constant()->digest()).mix(static_cast<uint64_t>(bias.dtype()));
  for (const ElementType* element : {&x.type().element(), &weights.type().element(), &result})
    mix(digest, *element);
  return digest;
}

Packer::Packer(const Operands& operands, PanelLayout layout, int64_t groups,
               bool depth_is_innermost)
    : layout(std::move(layout)),
      groups(groups),
      x_(operands.x.type()),
      weights_(operands.weights.type()),
      result_(operands.result),
      bias_type_(operands.bias ? operands.bias.dtype() : DType::int32),
      depth_is_innermost_(depth_is_innermost),
      zero_(operands.zero_point ? 0
                                : staged_zero(this->layout.arithmetic, x_.dtype, x_.zero_point())) {
}

void Packer::pack(const std::byte* weights, const std::byte* bias, Span panels,
                  std::byte* packed) const {
  const int64_t depth = layout.runs * layout.run_length;
  const ColumnData data = column_data(packed);
  Matrix b{nullptr, &weights_, depth_is_innermost_ ? 1 : groups * layout.columns,
           depth_is_innermost_ ? depth : 1};
  const bool is_long = panel_bytes() > (1 << 20);
  for (int64_t index = panels.begin; index < panels.end; ++index) {
    if (is_long && should_stop()) return;
    const int64_t group = index / layout.panels();
    const int64_t panel = index % layout.panels();
    const Span columns = layout.columns_of(panel);
    const int64_t first = group * layout.padded_columns + columns.begin;
    b.first_channel = group * layout.columns;
    b.data =
        weights + b.first_channel * b.column_stride * static_cast<int64_t>(size_of(weights_.dtype));
    pack_panel(layout, panel, b, packed + layout.offset_of(first), data.sums + first);

    for (int64_t i = 0; i < layout.width_of(panel); ++i) {
      const bool real = i < columns.size();
      const int64_t channel = b.first_channel + columns.begin + i;
      const int64_t at = first + i;
      if (is_float(x_.dtype)) {
        store_real(data.bias, x_.dtype, at,
                   real && bias != nullptr ? load_real(bias, x_.dtype, channel) : 0);
        continue;
      }
      if (!real) data.sums[at] = 0;
      int64_t sum = real && bias != nullptr ? load_integer(bias, bias_type_, channel) : 0;
      sum -= int64_t{zero_} * data.sums[at];
      store_integer(data.bias, layout.arithmetic == Arithmetic::wide ? DType::int64 : DType::int32,
                    at, sum);
      data.multipliers[at] = real && result_.is_quantised()
                                 ? ops::channel_multiplier(x_, weights_, result_, channel)
                                 : 0;
    }
  }
}

std::shared_ptr<const Bytes> Packer::pack_once(const Operands& operands,
                                               const Lowering& lowering) const {
  const Digest key = operands.digest("panels", lowering.target)
                         .mix(layout.runs)
                         .mix(groups)
                         .mix(depth_is_innermost_ ? 1 : 0);
  return lowering.context.weights.get<Bytes>(key, [&] {
    Bytes packed = Bytes::allocate(byte_size());
    const Bytes bias = operands.bias ? operands.bias.bytes() : Bytes();
    pack(operands.weight_bytes().data(), bias.data(), {0, groups * layout.panels()}, packed.data());
    throw_if_stopped();  // Or the cache could keep weights that are packed only in part.
    return packed;
  });
}

}  // namespace falconet::cpu
