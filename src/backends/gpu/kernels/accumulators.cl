// The accumulators of the GEMMs and windows: their type, which is int32 for integers and float32
// otherwise, and how one becomes a result. `table` starts with each channel's bias. The weights'
// zero points and the requantisation multipliers follow where they are needed.
//
// HAS_BIAS and HAS_ZERO_POINT mean that the bias, or the zero point of x, is an operand that is
// read at run time. Without them, the bias is in `table` and the zero point is a parameter.
// `table` holds integers, and float_of reads a float from its bits. The host generates VALUE4
// and the `finish` functions, as lowering/epilogue.hpp describes.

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

// The entries of four channels in the section of `table` that starts at `section`.
int4 channel_entries(ARGS int section, int4 channels) {
#if RESULT_VECTORISED
  return load4_table(section + channels.x);
#else
  int4 at = section + channels;
  return INT4(load_table(at.x), load_table(at.y), load_table(at.z), load_table(at.w));
#endif
}

ACC4 weight_zero_points(ARGS int4 channels) {
#if W_ZERO_POINTS
  return channel_entries(PASS p_zero_points_at, channels);
#else
  return ZERO_ACC4;
#endif
}

// What turns the sums of four channels into results. A thread loads it once for all of its rows.
STRUCT(OutputChannels) {
  ACC4 bias;
#if QUANTISES
  float4 multipliers;
#endif
};

void load_output_channels(ARGS int4 channels, OUT(OutputChannels, it)) {
#if HAS_BIAS
  FIELD(it, bias) = MAKE_ACC4(load_bias(channels.x), load_bias(channels.y), load_bias(channels.z), load_bias(channels.w));
#elif INTEGERS
  FIELD(it, bias) = channel_entries(PASS 0, channels);
#else
  FIELD(it, bias) = float4_of(channel_entries(PASS 0, channels));
#endif
#if QUANTISES
  FIELD(it, multipliers) = float4_of(channel_entries(PASS p_multipliers_at, channels));
#endif
}

#if QUANTISES
int requantise(ARGS int sum, int bias, float multiplier) {
  PRECISE float scaled = float_of_sum(sum, bias) * multiplier;
  return round_into(scaled, p_zero_point, p_lowest, p_highest);
}
#define RESULT_OF(lane) requantise(PASS sums.lane, channels.bias.lane, channels.multipliers.lane)
#elif INTEGERS
#define RESULT_OF(lane) int_add(sums.lane, channels.bias.lane)
#else
#define RESULT_OF(lane) (sums.lane + channels.bias.lane)
#endif

void finish_sums(ARGS int index, int count, OutputChannels channels, ACC4 sums) {
  finish_some(PASS index, count, MAKE_ACC4(RESULT_OF(x), RESULT_OF(y), RESULT_OF(z), RESULT_OF(w)));
}
