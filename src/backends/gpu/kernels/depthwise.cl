// Depthwise convolution of images. A thread computes four channels of a tile of TILE_HEIGHT x
// TILE_WIDTH output pixels. It loads each input pixel under the tile once, and adds it to every
// output whose window holds it. The window's size and strides are compiled in, so that all of this
// unrolls into straight code on registers.
//
// Integers are multiplied as floats too, which GPUs do faster. A window has so few taps that its sum
// stays below 2^24, and so is exact.

#define SHARED_ARRAYS(EACH)

#define INPUT_HEIGHT ((TILE_HEIGHT - 1) * Y_STRIDE + Y_SIZE)
#define INPUT_WIDTH ((TILE_WIDTH - 1) * X_STRIDE + X_SIZE)

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  int tile = over_channel_vecs(item);
  if (tile >= p_tiles) return;
  int channel = 4 * (item - tile * p_channel_vecs);
  int4 channels = channel + INT4(0, 1, 2, 3);
  int strip = over_tiles_across(tile);
  int image = over_tiles_down(strip);
  int first_y = (strip - image * p_tiles_down) * TILE_HEIGHT;
  int first_x = (tile - strip * p_tiles_across) * TILE_WIDTH;
  int top = first_y * Y_STRIDE - p_y_before;
  int left = first_x * X_STRIDE - p_x_before;
  ACC4 zero_points = weight_zero_points(PASS channels);

  float4 sums[TILE_HEIGHT * TILE_WIDTH];
  UNROLL for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH; ++i) sums[i] = FLOAT4(0, 0, 0, 0);
  float4 weights[Y_SIZE * X_SIZE];
  UNROLL for (int i = 0; i < INPUT_HEIGHT; ++i) {
    UNROLL for (int k = 0; k < X_SIZE; ++k) {
      int tap = i * X_SIZE + k;
      if (i < Y_SIZE) weights[tap] = to_float4(load4_w(tap * p_columns + channel) - zero_points);
    }
    int y = clamp(top + i, 0, p_y_extent - 1);
    int line = (image * p_y_extent + y) * p_x_extent * p_columns + channel;
    UNROLL for (int j = 0; j < INPUT_WIDTH; ++j) {
      // A pixel in the padding is loaded from the edge and then dropped, which needs no branch.
      int x = clamp(left + j, 0, p_x_extent - 1);
      float4 loaded = to_float4(load4_x(line + x * p_columns) - X_ZERO_POINT);
      float4 pixel = y == top + i && x == left + j ? loaded : FLOAT4(0, 0, 0, 0);
      UNROLL for (int at = 0; at < TILE_HEIGHT * TILE_WIDTH; ++at) {
        int tap_y = i - at / TILE_WIDTH * Y_STRIDE;
        int tap_x = j - at % TILE_WIDTH * X_STRIDE;
        if (tap_y >= 0 && tap_y < Y_SIZE && tap_x >= 0 && tap_x < X_SIZE) {
          sums[at] = multiply_add(pixel, weights[tap_y * X_SIZE + tap_x], sums[at]);
        }
      }
    }
  }

  OutputChannels outputs;
  load_output_channels(PASS channels, INTO(outputs));
  UNROLL for (int at = 0; at < TILE_HEIGHT * TILE_WIDTH; ++at) {
    int y = first_y + at / TILE_WIDTH;
    int x = first_x + at % TILE_WIDTH;
#if INTEGERS
    ACC4 sum = to_int4(sums[at]);
#else
    ACC4 sum = sums[at];
#endif
    if (y < p_height && x < p_width) {
      finish_sums(PASS ((image * p_height + y) * p_width + x) * p_columns + channel, 4, outputs, sum);
    }
  }
}
