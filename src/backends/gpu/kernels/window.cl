// Average pooling (AVERAGE), max pooling, and the depthwise convolutions that depthwise.cl doesn't
// suit (DEPTHWISE). A thread computes four channels of one output pixel.
//
// For an average, `table` holds the number of taps that count at each output depth, height and
// width. The product of those three is the divisor. For a quantised average, a multiplier for each
// possible divisor follows.
//
// prelude.glsl explains ARGS, PASS, load_NAME and p_NAME. ACC4 and the functions that store the
// results come from accumulators.cl.

#define SHARED_ARRAYS(EACH)

#if INTEGERS
#define larger(a, b) max(a, b)
#define LEAST p_lowest
#else
#define larger(a, b) float_max(a, b)
#define LEAST (-INFINITE)
#endif

// The input for four output channels at one pixel. p_multiplier is the depth multiplier.
ACC4 pixel_vec4(ARGS int offset, int4 channels) {
#if X_VECTORISED
  return load4_x(offset + channels.x);
#else
  int4 at = offset + channels / p_multiplier;
  return MAKE_ACC4(load_x(at.x), load_x(at.y), load_x(at.z), load_x(at.w));
#endif
}

#if DEPTHWISE
// The weights of four output channels at one tap.
ACC4 tap_vec4(ARGS int tap, int4 channels) {
#if W_VECTORISED
  return load4_w(tap * p_w_depth_step + channels.x);
#else
  int4 at = tap + channels * p_w_column_step;
  return MAKE_ACC4(load_w(at.x), load_w(at.y), load_w(at.z), load_w(at.w));
#endif
}
#endif

#if AVERAGE
ACC mean_of(ARGS ACC sum, int taps) {
#if QUANTISES
  return quantise(float_of_sum(sum, 0), float_of(load_table(p_multipliers_at + taps)), p_zero_point,
                  p_lowest, p_highest);
#else
  return sum / to_float(max(taps, 1));
#endif
}
#endif

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  // The result is a matrix with a row for each output pixel, and a column for each channel.
  int row = over_channel_vecs(item);
  if (row >= p_rows) return;
  int channel = 4 * (item - row * p_channel_vecs);
  int4 channels = channels_from(channel, p_columns - channel);
  int line = over_width(row);
  int plane = over_height(line);
  int image = over_planes(plane);
  // The output pixel's depth, height and width, in that order. So at.x lies along the window's z
  // axis, and at.z along its x axis.
  int4 at = INT4(plane - image * p_planes, line - plane * p_height, row - line * p_width, 0);

#if DEPTHWISE || AVERAGE
  ACC4 sums = ZERO_ACC4;
  ACC4 zero_points = weight_zero_points(PASS channels);
#else
  ACC4 sums = MAKE_ACC4(LEAST, LEAST, LEAST, LEAST);
#endif
  for (int i = 0; i < Z_SIZE; ++i) {
    int z = at.x * p_z_stride - p_z_before + i * p_z_dilation;
    for (int j = 0; j < Y_SIZE; ++j) {
      int y = at.y * p_y_stride - p_y_before + j * p_y_dilation;
      for (int k = 0; k < X_SIZE; ++k) {
        int x = at.z * p_x_stride - p_x_before + k * p_x_dilation;
        if (to_uint(z) < to_uint(p_z_extent) && to_uint(y) < to_uint(p_y_extent) &&
            to_uint(x) < to_uint(p_x_extent)) {
          int pixel = ((image * p_z_extent + z) * p_y_extent + y) * p_x_extent + x;
          ACC4 v = pixel_vec4(PASS pixel * p_x_row_step, channels);
#if DEPTHWISE
          sums += (v - X_ZERO_POINT) * (tap_vec4(PASS (i * Y_SIZE + j) * X_SIZE + k, channels) - zero_points);
#elif AVERAGE
          sums += v - X_ZERO_POINT;
#else
          sums = MAKE_ACC4(larger(sums.x, v.x), larger(sums.y, v.y), larger(sums.z, v.z),
                           larger(sums.w, v.w));
#endif
        }
      }
    }
  }

  int index = row * p_columns + channel;
#if DEPTHWISE
  OutputChannels outputs;
  load_output_channels(PASS channels, INTO(outputs));
  finish_sums(PASS index, p_columns - channel, outputs, sums);
#else
#if AVERAGE
  int taps = load_table(at.x) * load_table(p_planes + at.y) * load_table(p_planes + p_height + at.z);
  sums = MAKE_ACC4(mean_of(PASS sums.x, taps), mean_of(PASS sums.y, taps),
                   mean_of(PASS sums.z, taps), mean_of(PASS sums.w, taps));
#endif
  finish_some(PASS index, p_columns - channel, sums);
#endif
}
