// LSH_PROJECTION, whose hash is FarmHash's Fingerprint64. That is arithmetic on uint64, so it is
// written with Maps over all the keys at once.

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// Longer keys take a loop in FarmHash, and only strings are that long.
constexpr int64_t max_key_size = 32;

Value exclusive_or(Value a, Value b) { return map(Scalar::bit_xor, {a, b}); }
Value shifted(Scalar direction, Value x, int bits) {
  return map(direction, {x, scalar_like(x, bits)});
}
Value shift_mix(Value x) { return exclusive_or(x, shifted(Scalar::shift_right, x, 47)); }

Value rotated(Value x, int bits) {
  return shifted(Scalar::shift_right, x, bits) + shifted(Scalar::shift_left, x, 64 - bits);
}

/// The fingerprint of the bytes along the last axis, of which there are from 4 to `max_key_size`.
Value fingerprint(Value keys) {
  const SymInt size = keys.dim(-1);
  const auto number = [&](uint64_t bits) {
    return keys.graph().integers({static_cast<int64_t>(bits)}, {DType::uint64, {}});
  };
  const auto word = [&](int64_t offset, DType dtype = DType::uint64) {
    const Value bytes = slice(keys, -1, {offset, static_cast<int64_t>(size_of(dtype))});
    return cast(bitcast(bytes, {dtype, {keys.shape().begin(), keys.shape().end() - 1}}),
                DType::uint64);
  };
  const Value k1 = number(0xB492B66FBE98F273);
  const Value k2 = number(0x9AE16A3B2F90404F);
  const Value factor = k2 + number(2 * size);
  const auto mixed = [&](Value u, Value v) {
    return shift_mix(exclusive_or(v, shift_mix(exclusive_or(u, v) * factor)) * factor) * factor;
  };
  if (size < 8) {
    return mixed(word(0, DType::uint32) * 8.0 + number(size), word(size - 4, DType::uint32));
  }
  const Value last = word(size - 8);
  if (size <= 16) {
    const Value first = word(0) + k2;
    return mixed(rotated(last, 37) * factor + first, (rotated(first, 25) + last) * factor);
  }
  const Value first = word(0) * k1;
  const Value second = word(8);
  return mixed(rotated(first + second, 43) + rotated(last * factor, 30) + word(size - 16) * k2,
               first + rotated(second + k2, 18) + last * factor);
}

/// For each seed, whether the weighted sum of the hashes of (seed, row of x) is positive.
Value sign_bits(Value seeds, Value x, Value weights) {
  const int64_t count = seeds.size();
  const SymInt rows = x.dim(0);
  const int64_t width =
      element_count(x.shape(), 1, x.rank()) * static_cast<int64_t>(size_of(x.dtype()));
  if (4 + width > max_key_size) {
    unsupported("its rows have {} bytes, but at most {} can be hashed", width, max_key_size - 4);
  }
  const Value keys =
      concat({broadcast(bitcast(seeds, {DType::uint8, {count, 1, 4}}), {count, rows, 4}),
              broadcast(bitcast(x, {DType::uint8, {rows, width}}), {count, rows, width})},
             2);
  Value terms = cast(cast(fingerprint(keys), DType::int64), DType::float64);
  if (weights) terms = terms * cast(reshape(weights, {rows}), DType::float64);
  const Value score = reduce(Reduction::sum, terms, {1}, false);
  return cast(map(Scalar::less, {scalar_like(score, 0), score}), DType::int64);
}

/// The inputs are the seeds [functions, bits], x and optional weights. The dense type outputs each
/// bit. The sparse type joins the bits of each hash function into one number, with the function's
/// index above them. Options: type.
LayerTranslation parse_lsh_projection(const Layer& layer) {
  enum ProjectionType : uint8_t { sparse = 1, dense = 2 };
  const int type = layer.options.code(0);
  require(type == sparse || type == dense, "its type, number {}, is neither sparse nor dense",
          type);
  return [=](const Inputs& in) {
    const Value seeds = in[0];
    require(seeds.dtype() == DType::float32 && seeds.rank() == 2 && seeds.dim(1) <= 32,
            "its seeds must be float32 [functions, bits], with at most 32 bits");
    const Value bits = sign_bits(seeds, in[1], in[2]);
    if (type == dense) return bits;
    const Value functions = iota(in.graph(), seeds.dim(0), DType::int64, 0, 2);
    const Value digits = concat({functions, reshape(bits, seeds.shape())}, 1);
    const Value places = reverse(iota(in.graph(), digits.dim(1), DType::int64), {0});
    return reduce(Reduction::sum, map(Scalar::shift_left, {digits, places}), {1}, false);
  };
}

constexpr auto lsh_projection_entries =
    std::to_array<OperatorEntry>({{15, "LSH_PROJECTION", parse_lsh_projection}});

}  // namespace

std::span<const OperatorEntry> lsh_projection_operators() { return lsh_projection_entries; }

}  // namespace falconet::tflite
