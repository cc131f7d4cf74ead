// What the kernels with a sum for each channel share: their types, and how a sum becomes a result.
// `table` holds the channels' biases, multipliers and weights' zero points.

#if INTEGERS
#define SUM int
#define SUM4 int4
#define MAKE_SUM4 INT4
#else
#define SUM float
#define SUM4 float4
#define MAKE_SUM4 FLOAT4
#endif
#define NO_SUM4 MAKE_SUM4(0, 0, 0, 0)

#if HAS_ZERO_POINT
#define X_ZERO_POINT load_zero_point(0)
#elif INTEGERS
#define X_ZERO_POINT p_x_zero_point
#else
#define X_ZERO_POINT 0.0f
#endif

// The four channels from `first` on, of which `count` exist. The rest repeat the last that does.
int4 channels_from(int first, int count) {
  int last = count - 1;
  // Oclgrind gets the minimum of a vector and a scalar wrong.
  return first + min(INT4(0, 1, 2, 3), INT4(last, last, last, last));
}

SUM4 weight_zero_points(ARGS int4 channels) {
#if W_ZERO_POINTS
  int4 at = channels + p_zero_points_at;
  return INT4(load_table(at.x), load_table(at.y), load_table(at.z), load_table(at.w));
#else
  return NO_SUM4;
#endif
}

SUM conclude(ARGS SUM sum, int channel) {
#if HAS_BIAS
  SUM offset = load_bias(channel);
#elif INTEGERS
  SUM offset = load_table(channel);
#else
  SUM offset = float_of(load_table(channel));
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

// Stores the first `count` of four values. With WHOLE_QUADS they are all there, and aligned.
void finish_some(ARGS int index, int count, VALUE4 values) {
#if WHOLE_QUADS
  finish4(PASS index, values);
#else
  for (int i = 0; i < min(count, 4); ++i) {
    finish(PASS index + i, i == 0 ? values.x : i == 1 ? values.y : i == 2 ? values.z : values.w);
  }
#endif
}

void finish_sums(ARGS int index, int count, int4 channels, SUM4 sums) {
  finish_some(PASS index, count,
              MAKE_SUM4(conclude(PASS sums.x, channels.x), conclude(PASS sums.y, channels.y),
                        conclude(PASS sums.z, channels.z), conclude(PASS sums.w, channels.w)));
}
