// The regions of a Copy that read one input. A thread moves one element, or with QUADS four.
//
// `table` has a quad for each region: its first thread, and its offsets in x and in the result. A
// quad for each of its p_rank axes follows, innermost first: the extent, and the two strides.

#define SHARED_ARRAYS(EACH)

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  if (item >= p_count) return;
  int pitch = 4 * (p_rank + 1);
  int region = 0;
  for (int left = p_regions; left > 1; left -= left / 2) {
    if (load_table((region + left / 2) * pitch) <= item) region += left / 2;
  }
  int4 at = load4_table(region * pitch);
  int rest = item - at.x;
  for (int axis = 1; axis <= p_rank; ++axis) {
    int4 along = load4_table(region * pitch + 4 * axis);
    int outer = rest / along.x;
    at += (rest - outer * along.x) * along;
    rest = outer;
  }
#if QUADS
  store4(PASS at.z, load4_x(at.y));
#else
  store(PASS at.z, load_x(at.y));
#endif
}
