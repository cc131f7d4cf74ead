// The accumulators of gemm.cl and window.cl: their type, which is int32 for integers and float32
// otherwise, and how one becomes a result. `table` starts with each channel's bias. The weights'
// zero points and the requantisation multipliers follow where they are needed.
//
// HAS_BIAS and HAS_ZERO_POINT mean that the bias, or the zero point of x, is an operand that is
// read at run time. Without them, the bias is in `table` and the zero point is a parameter.
// `table` holds integers, and float_of reads a float from its bits. The host generates VALUE4,
// `finish` and `finish4`, as lowering/epilogue.hpp describes.

#if INTEGERS
#define ACC int
#define ACC4 int4
#define MAKE_ACC4 INT4
#else
#define ACC float
#define ACC4 float4
#define MAKE_ACC4 FLOAT4
#endif
#define ZERO_ACC4 MAKE_ACC4(0, 0, 0, 0)

#if HAS_ZERO_POINT
#define X_ZERO_POINT load_zero_point(0)
#elif INTEGERS
#define X_ZERO_POINT p_x_zero_point
#else
#define X_ZERO_POINT 0.0f
#endif

// The indices of four channels from `first` on, of which only `count` may exist. The others repeat
// the last that does, so that loads stay in bounds.
int4 channels_from(int first, int count) {
  int last = count - 1;
  // Oclgrind gets the minimum of a vector and a scalar wrong.
  return first + min(INT4(0, 1, 2, 3), INT4(last, last, last, last));
}

ACC4 weight_zero_points(ARGS int4 channels) {
#if W_ZERO_POINTS
  int4 at = channels + p_zero_points_at;
  return INT4(load_table(at.x), load_table(at.y), load_table(at.z), load_table(at.w));
#else
  return ZERO_ACC4;
#endif
}

// Adds the channel's bias to a sum, and requantises it if the result is quantised.
ACC bias_and_requantise(ARGS ACC sum, int channel) {
#if HAS_BIAS
  ACC offset = load_bias(channel);
#elif INTEGERS
  ACC offset = load_table(channel);
#else
  ACC offset = float_of(load_table(channel));
#endif
#if QUANTISES
  return quantise(float_of_sum(sum, offset), float_of(load_table(p_multipliers_at + channel)),
                  p_zero_point, p_lowest, p_highest);
#elif INTEGERS
  return int_add(sum, offset);
#else
  return sum + offset;
#endif
}

// Stores the first `count` of four values. RESULT_VECTORISED promises that all four exist, and that
// `index` is a multiple of four.
void finish_some(ARGS int index, int count, VALUE4 values) {
#if RESULT_VECTORISED
  finish4(PASS index, values);
#else
  for (int i = 0; i < min(count, 4); ++i) {
    finish(PASS index + i, i == 0 ? values.x : i == 1 ? values.y : i == 2 ? values.z : values.w);
  }
#endif
}

void finish_sums(ARGS int index, int count, int4 channels, ACC4 sums) {
  finish_some(PASS index, count,
              MAKE_ACC4(bias_and_requantise(PASS sums.x, channels.x), bias_and_requantise(PASS sums.y, channels.y),
                        bias_and_requantise(PASS sums.z, channels.z), bias_and_requantise(PASS sums.w, channels.w)));
}
