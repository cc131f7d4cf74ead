// Copies those regions of a Copy that read one input. Each thread moves one element, or four if
// VECTORISED, and finds its region by binary search.
//
// `table` holds int4s. Each region has one with its first thread, its offset in x and its offset in
// the result. One follows for each of the p_rank axes, innermost first, with the extent, the stride
// in x, the stride in the result and the extent's reciprocal.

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
    int outer = divide(rest, along.x, along.w);
    at.yz += (rest - outer * along.x) * along.yz;
    rest = outer;
  }
#if VECTORISED
  store4(PASS at.z, load4_x(at.y));
#else
  store(PASS at.z, load_x(at.y));
#endif
}
