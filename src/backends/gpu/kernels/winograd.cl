// The two transforms of Winograd's F(4 x 4, 3 x 3), between which a batch of 36 GEMMs runs. A thread
// transforms one channel of one tile, so adjacent threads touch adjacent memory and need few
// registers. The transformed tensors are [36, p_tiles, channels].
//
// The points are 0, +-NEAR, +-FAR and infinity, which the host defines.

#define SHARED_ARRAYS(EACH)

#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

// Returns the image that holds a tile, and the y and x of the tile's first output pixel.
int4 locate_tile(ARGS int tile) {
  int strip = over_tiles_across(tile);
  int image = over_tiles_down(strip);
  return INT4(image, 4 * (strip - image * p_tiles_down), 4 * (tile - strip * p_tiles_across), 0);
}

bool is_in_image(ARGS int y, int x) { return to_uint(y) < to_uint(p_y_extent) && to_uint(x) < to_uint(p_x_extent); }

#if TRANSFORMS_INPUT
// Multiplies the six elements of `d` from `first` on, `step` apart, by B transposed.
#define TRANSFORM(first, step)                                                          \
  {                                                                                     \
    float near_even = d[first + 4 * step] - FAR2 * d[first + 2 * step];                 \
    float near_odd = d[first + 3 * step] - FAR2 * d[first + step];                      \
    float far_even = d[first + 4 * step] - NEAR2 * d[first + 2 * step];                 \
    float far_odd = d[first + 3 * step] - NEAR2 * d[first + step];                      \
    d[first] = near_even - NEAR2 * (d[first + 2 * step] - FAR2 * d[first]);             \
    d[first + 5 * step] = d[first + 5 * step] - FAR2 * d[first + 3 * step] - NEAR2 * near_odd; \
    d[first + step] = near_even + NEAR * near_odd;                                      \
    d[first + 2 * step] = near_even - NEAR * near_odd;                                  \
    d[first + 3 * step] = far_even + FAR * far_odd;                                     \
    d[first + 4 * step] = far_even - FAR * far_odd;                                     \
  }

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  int tile = over_channels(item);
  if (tile >= p_tiles) return;
  int4 corner = locate_tile(PASS tile) - INT4(0, p_y_before, p_x_before, 0);
  int first = ((corner.x * p_y_extent + corner.y) * p_x_extent + corner.z - tile) * p_channels + item;
  float d[36];
  UNROLL for (int i = 0; i < 36; ++i) {
    d[i] = 0.0f;
    if (is_in_image(PASS corner.y + i / 6, corner.z + i % 6)) {
      d[i] = load_x(first + (i / 6 * p_x_extent + i % 6) * p_channels);
    }
  }
  UNROLL for (int i = 0; i < 6; ++i) TRANSFORM(6 * i, 1)
  UNROLL for (int i = 0; i < 6; ++i) TRANSFORM(i, 6)
  UNROLL for (int i = 0; i < 36; ++i) store(PASS i * p_tiles * p_channels + item, bits_of(d[i]));
}
#else
// Multiplies the six elements of `m` from `first` on by A transposed, which leaves four.
#define TRANSFORM(first, step)                                                                   \
  {                                                                                              \
    float near_even = m[first + step] + m[first + 2 * step];                                     \
    float near_odd = m[first + step] - m[first + 2 * step];                                      \
    float far_even = m[first + 3 * step] + m[first + 4 * step];                                  \
    float far_odd = m[first + 3 * step] - m[first + 4 * step];                                   \
    m[first] += near_even + far_even;                                                            \
    m[first + step] = NEAR * near_odd + FAR * far_odd;                                           \
    m[first + 2 * step] = NEAR2 * near_even + FAR2 * far_even;                                   \
    m[first + 3 * step] = NEAR2 * NEAR * near_odd + FAR2 * FAR * far_odd + m[first + 5 * step];  \
  }

// One output without the transforms, from `w` as the graph holds it.
float direct_sum(ARGS int image, int y, int x, int channel) {
  float4 sum = FLOAT4(0, 0, 0, 0);
  for (int tap = 0; tap < 9; ++tap) {
    int from_y = y - p_y_before + tap / 3;
    int from_x = x - p_x_before + tap % 3;
    int pixel = ((image * p_y_extent + from_y) * p_x_extent + from_x) * p_depth;
    int depth = is_in_image(PASS from_y, from_x) ? p_depth : 0;
    for (int k = 0; k < depth; k += 4) {
      sum = multiply_add(load4_x(pixel + k), load4_w((channel * 9 + tap) * p_depth + k), sum);
    }
  }
  return (sum.x + sum.y) + (sum.z + sum.w);
}

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  int tile = over_channels(item);
  if (tile >= p_tiles) return;
  int channel = item - tile * p_channels;
  int4 corner = locate_tile(PASS tile);
  int first = ((corner.x * p_height + corner.y) * p_width + corner.z) * p_channels + channel;
  float m[36];
  UNROLL for (int i = 0; i < 36; ++i) m[i] = load_products(i * p_tiles * p_channels + item);
  UNROLL for (int i = 0; i < 6; ++i) TRANSFORM(6 * i, 1)
  UNROLL for (int i = 0; i < 4; ++i) TRANSFORM(i, 6)

  OutputChannels outputs;
  load_output_channels(PASS channels_from(channel, 1), INTO(outputs));
  float total = 0.0f;
  UNROLL for (int i = 0; i < 16; ++i) total += m[i / 4 * 6 + i % 4];
  // The transforms spread a NaN or an infinity over the whole tile, which is then computed again.
  if (!is_finite(total)) {
    for (int i = 0; i < 16; ++i) {
      float sum = direct_sum(PASS corner.x, corner.y + i / 4, corner.z + i % 4, channel);
      UNROLL for (int j = 0; j < 16; ++j) m[j / 4 * 6 + j % 4] = j == i ? sum : m[j / 4 * 6 + j % 4];
    }
  }
  UNROLL for (int i = 0; i < 16; ++i) {
    if (corner.y + i / 4 < p_height && corner.z + i % 4 < p_width) {
      finish(PASS first + (i / 4 * p_width + i % 4) * p_channels, m[i / 4 * 6 + i % 4] + outputs.bias.x);
    }
  }
}
#endif
