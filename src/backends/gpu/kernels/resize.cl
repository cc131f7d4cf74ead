// Resizes the middle axis of [outer, extent, inner] to p_positions. `table` holds the source
// position of each tap of each output position and then, if WEIGHTED, the taps' weights. With
// ROUNDS, the result is rounded and saturated to an integer.

#define SHARED_ARRAYS(EACH)

VALUE resample(ARGS int index) {
  index = min(index, p_count - 1);
  int row = over_inner(index);
  int outer = over_positions(row);
  int start = outer * p_extent * p_inner + index - row * p_inner;
  int first = (row - outer * p_positions) * p_taps;
#if WEIGHTED
  PRECISE float sum = 0.0f;
  for (int tap = first; tap < first + p_taps; ++tap) {
    sum += to_float(load_x(start + load_table(tap) * p_inner)) * float_of(load_table(p_weights_at + tap));
  }
#elif ROUNDS
  float sum = load_x(start + load_table(first) * p_inner);
#else
  VALUE sum = load_x(start + load_table(first) * p_inner);
#endif
#if ROUNDS
  return quantise(sum, 1.0f, 0, p_lowest, p_highest);
#else
  return sum;
#endif
}

void compute(ARGS int group, int thread) {
  int index = 4 * (group * THREADS + thread);
  if (index >= p_count) return;
  finish4(PASS index, MAKE_VALUE4(resample(PASS index), resample(PASS index + 1),
                                  resample(PASS index + 2), resample(PASS index + 3)));
}
