// The 8-bit softmax (INTEGERS), the float softmax (SOFTMAX) and Normalise, as
// src/ops/reduction/normalisation.hpp defines them.

#define EACH_ELEMENT for (int at = start + SLICE(thread) * p_inner; at < end; at += p_slices * p_inner)
#define ROW_TOTAL(total, how) combine_slices(PASS PASS_SHARED thread, total, how)

#if INTEGERS
// Returns floor(2^62 / (high * 2^11 + low)) as a float. Kernels have no 64-bit integers, so this is
// binary long division on pairs of ints, whose second holds the low 20 bits.
float reciprocal(int high, int low) {
  high += low >> 11;
  int2 divisor = INT2(high >> 9, ((high & 511) << 11) | (low & 2047));
  int2 rest = INT2(0, 1 << 19);
  int2 quotient = INT2(0, 0);
  for (int bit = 42; bit >= 0; --bit) {
    rest = INT2(2 * rest.x + (rest.y >> 19), (2 * rest.y) & 0xfffff);
    quotient = INT2(2 * quotient.x + (quotient.y >> 19), (2 * quotient.y) & 0xfffff);
    if (rest.x > divisor.x || (rest.x == divisor.x && rest.y >= divisor.y)) {
      rest -= divisor;
      rest = INT2(rest.x + (rest.y >> 20), rest.y & 0xfffff);
      quotient.y += 1;
    }
  }
  PRECISE float rounded = to_float(quotient.x) * 1048576.0f + to_float(quotient.y);
  return rounded;
}
#endif

void compute(ARGS SHARED_ARGS int group, int thread) {
  int row = ROW(group, thread);
  int start = row / p_inner * p_extent * p_inner + row % p_inner;
  // A thread beyond the last row gets an empty range rather than returning, since it must still
  // reach each barrier.
  int end = row < p_rows ? start + p_extent * p_inner : start;

#if INTEGERS
  int largest = -128;
  EACH_ELEMENT largest = max(largest, load_x(at));
  largest = ROW_TOTAL(largest, LARGEST);
  // The sum could overflow 32 bits, so the entries' high and low bits are summed separately.
  int high = 0;
  int low = 0;
  EACH_ELEMENT {
    int entry = load_table(largest - load_x(at));
    high += entry >> 11;
    low += entry & 2047;
  }
  high = ROW_TOTAL(high, SUMMED);
  low = ROW_TOTAL(low, SUMMED);
  PRECISE float multiplier = reciprocal(max(high, 2048), low) * float_of(p_multiplier);
  EACH_ELEMENT {
    float entry = to_float(load_table(largest - load_x(at)));
    finish(PASS at, quantise(entry, multiplier, p_zero_point, p_lowest, p_highest));
  }
#elif SOFTMAX
  float largest = -INFINITE;
  EACH_ELEMENT largest = float_max(largest, load_x(at));
  largest = ROW_TOTAL(largest, LARGEST);
  float sum = 0.0f;
  EACH_ELEMENT sum += exp((load_x(at) - largest) * float_of(p_beta));
  sum = ROW_TOTAL(sum, SUMMED);
  EACH_ELEMENT finish(PASS at, exp((load_x(at) - largest) * float_of(p_beta)) / sum);
#else
  float mean = 0.0f;
  EACH_ELEMENT mean += load_x(at);
  mean = ROW_TOTAL(mean, SUMMED);
  mean = p_centred != 0 ? mean / to_float(p_extent) : 0.0f;
  float squares = 0.0f;
  EACH_ELEMENT squares += (load_x(at) - mean) * (load_x(at) - mean);
  squares = ROW_TOTAL(squares, SUMMED);
  float factor = rsqrt(squares / to_float(p_extent) + float_of(p_epsilon));
  EACH_ELEMENT finish(PASS at, (load_x(at) - mean) * factor);
#endif
}
