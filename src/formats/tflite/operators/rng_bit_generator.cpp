// STABLEHLO_RNG_BIT_GENERATOR. Its generators are the counter-based ones of Salmon et al.,
// "Parallel random numbers: as easy as 1, 2, 3" (2011). A block of words depends only on the key
// and its own counter, so they are written with Maps over all the blocks at once.

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

Value xor_words(Value a, Value b) { return map(Scalar::bit_xor, {a, b}); }
Value shift_word(Scalar direction, Value x, int bits) {
  return map(direction, {x, scalar_like(x, bits)});
}

/// The low and the high 32 bits of uint64 numbers.
struct Uint32Pair {
  explicit Uint32Pair(Value x)
      : low(cast(x, DType::uint32)),
        high(cast(shift_word(Scalar::shift_right, x, 32), DType::uint32)) {}

  Value low;
  Value high;
};

/// Threefry-2x32, with 20 rounds.
Values threefry(const Uint32Pair& key, const Uint32Pair& counter) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr double parity = 0x1BD11BDA;
  const std::array keys{key.low, key.high,
                        xor_words(xor_words(key.low, key.high), scalar_like(key.low, parity))};
  Value a = counter.low + keys[0];
  Value b = counter.high + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int bits = rotations[round % rotations.size()];
    a = a + b;
    b = xor_words(
        a, shift_word(Scalar::shift_left, b, bits) + shift_word(Scalar::shift_right, b, 32 - bits));
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    a = a + keys[injection % 3];
    b = b + (keys[(injection + 1) % 3] + injection);
  }
  return {a, b};
}

/// Philox-4x32, with 10 rounds. Its counter has 128 bits.
Values philox(Uint32Pair key, const Uint32Pair& counter, const Uint32Pair& upper_counter) {
  Values x{counter.low, counter.high, upper_counter.low, upper_counter.high};
  for (int round = 0; round < 10; ++round) {
    const Uint32Pair first(cast(x[0], DType::uint64) * 0xD2511F53);
    const Uint32Pair second(cast(x[2], DType::uint64) * 0xCD9E8D57);
    x = {xor_words(xor_words(second.high, x[1]), key.low), second.low,
         xor_words(xor_words(first.high, x[3]), key.high), first.low};
    key.low = key.low + 0x9E3779B9;
    key.high = key.high + 0xBB67AE85;
  }
  return x;
}

/// The input is the state: a key, a counter and, for Philox, optionally the counter's upper 64
/// bits, which default to the key. The outputs are the next state, and random bits in the shape
/// that the file declares. StableHLO doesn't specify the order of the bits, so this follows LiteRT.
/// Options: algorithm.
LayerTranslation parse_stablehlo_rng_bit_generator(const Layer& layer) {
  constexpr int threefry_code = 2;
  const int algorithm = layer.options.code(0);
  if (algorithm > threefry_code) unsupported("its algorithm, number {}, is unknown", algorithm);
  const Type& bits = layer.output(1);
  if (!is_integer(bits.dtype)) unsupported("it gives only integers, not {}", bits.dtype);
  return [bits, is_threefry = algorithm == threefry_code](const Inputs& in) -> Results {
    require(in[0].dtype() == DType::uint64 && in[0].rank() == 1 &&
                (in[0].size() == 2 || (in[0].size() == 3 && !is_threefry)),
            "its state must be uint64[2], or for Philox uint64[3], but is {}", in[0].type());
    Values state = unstack(real_values(in[0]), 0);
    const auto size = static_cast<int64_t>(bits.byte_size());
    const int64_t block_size = is_threefry ? 8 : 16;
    const int64_t blocks = ceil_div(size, block_size);
    const Uint32Pair key(state[0]);
    const Uint32Pair counters(state[1] +
                              cast(iota(in.graph(), blocks, DType::int64), DType::uint64));
    const Values words = is_threefry
                             ? threefry(key, counters)
                             : philox(key, counters, Uint32Pair(state[state.size() == 3 ? 2 : 0]));
    const Value bytes = bitcast(stack(words, 1), {DType::uint8, {blocks * block_size}});
    state[1] = state[1] + static_cast<double>(blocks);
    return Values{stack(state, 0), bitcast(slice(bytes, 0, {0, size}), bits)};
  };
}

constexpr auto rng_bit_generator_entries = std::to_array<OperatorEntry>(
    {{204, "STABLEHLO_RNG_BIT_GENERATOR", parse_stablehlo_rng_bit_generator}});

}  // namespace

std::span<const OperatorEntry> rng_bit_generator_operators() { return rng_bit_generator_entries; }

}  // namespace falconet::tflite
