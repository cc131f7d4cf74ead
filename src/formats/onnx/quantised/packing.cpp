// Pack and Unpack, which store small integer codes densely in uint8 or uint32 words. Each
// `group_size` codes are the base-`radix` digits of one number, a group. The groups lie end to end
// in the words' bits, lowest first. With the attribute `bits`, each code is a group by itself.

#include <bit>
#include <numeric>

#include "formats/onnx/operators.hpp"
#include "formats/onnx/tensor/crop_or_pad.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value powers(Value like, int64_t radix, int64_t count) {
  std::vector<int64_t> numbers{1};
  while (std::ssize(numbers) < count) numbers.push_back(numbers.back() * radix);
  return like.graph().integers(numbers, {like.dtype(), {count}});
}

/// Replaces each number along the last axis by its digits, the least significant first.
Value to_digits(Value x, int64_t radix, int64_t digits) {
  if (digits == 1) return x;
  SymShape shape = x.shape();
  shape.back() *= digits;
  const Value shifted = unsqueeze(x, {-1}) / powers(x, radix, digits);
  return reshape(map(Scalar::mod, {shifted, x.graph().integers({radix}, {x.dtype(), {}})}), shape);
}

/// The inverse of `to_digits`. A last, incomplete number is padded with zeros.
Value from_digits(Value x, int64_t radix, int64_t digits) {
  if (digits == 1) return x;
  SymShape shape = x.shape();
  shape.back() = ceil_div(shape.back(), digits);
  const Value whole = crop_or_pad(x, -1, shape.back() * digits);
  shape.push_back(digits);
  return reduce(Reduction::sum, reshape(whole, shape) * powers(x, radix, digits), {-1}, false);
}

/// Reads numbers of `from` bits as one stream, and cuts that into numbers of `to` bits.
Value regrouped(Value x, int from, int to) {
  const int unit = std::gcd(from, to);
  const int64_t radix = int64_t{1} << unit;
  return from_digits(to_digits(x, radix, from / unit), radix, to / unit);
}

/// The layout that the layer's attributes describe.
struct Coding {
  Coding(const LayerContext& layer, DType words) : word_bits(static_cast<int>(size_of(words)) * 8) {
    require(words == DType::uint8 || words == DType::uint32, "words must be uint8 or uint32");
    require(layer.has("bits") != layer.has("radix"),
            "it needs either bits, or radix and group_size");
    const int64_t bits = layer.integer("bits", 1);
    require(bits >= 1 && bits <= 8, "bits is {}, but must lie in [1, 8]", bits);
    radix = layer.integer("radix", int64_t{1} << bits);
    group_size = layer.has("bits") ? 1 : layer.integer("group_size");
    require(radix >= 2 && radix <= 256 && group_size > 0,
            "radix must lie in [2, 256], and group_size be positive");
    int64_t groups = 1;
    for (int64_t i = 0; i < group_size; ++i) groups = checked_mul(groups, radix);
    group_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(groups - 1)));
    working = group_bits <= 8 ? words : DType::uint64;
  }

  int word_bits;
  int64_t radix = 0;
  int64_t group_size = 0;
  int group_bits = 0;
  /// An integer type that can hold both a word and a group.
  DType working;
};

Value translate_pack(const LayerContext& layer) {
  const DType words = dtype_from(layer.integer("output_type", 2));
  const Coding coding(layer, words);
  const int64_t axis = layer.integer("axis", -1);
  const Value codes = cast(move_axis(layer.input(0), axis, -1), coding.working);
  const Value groups = from_digits(codes, coding.radix, coding.group_size);
  return move_axis(cast(regrouped(groups, coding.group_bits, coding.word_bits), words), -1, axis);
}

Value translate_unpack(const LayerContext& layer) {
  const Coding coding(layer, layer.input(0).dtype());
  const int64_t axis = layer.integer("axis", -1);
  const int64_t count = layer.input(1).integer();
  require(
      count >= 0 && count <= max_elements &&
          layer.input(0).dim(axis) ==
              ceil_div(ceil_div(count, coding.group_size) * coding.group_bits, coding.word_bits),
      "{} words don't hold {} codes", layer.input(0).dim(axis), count);
  const Value words = cast(move_axis(layer.input(0), axis, -1), coding.working);
  const Value groups = regrouped(words, coding.word_bits, coding.group_bits);
  const Value codes = cast(to_digits(groups, coding.radix, coding.group_size), DType::uint8);
  return move_axis(crop_or_pad(codes, -1, count), -1, axis);
}

}  // namespace

OperatorTable packing_operators() {
  return {{"Pack", translate_pack}, {"Unpack", translate_unpack}};
}

}  // namespace falconet::onnx
