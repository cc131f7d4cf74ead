// Gather. x is seen as [tables, p_extent, p_row], and p_picks indices select rows from each table.
// Each p_outer consecutive tables form a batch entry, and share their indices. A thread writes four
// elements.
//
// The first thread to meet an index that is out of range fills `status` with 1, the extent, and the
// low and high words of the index. The host then reports the error.

#define SHARED_ARRAYS(EACH)

int pick(ARGS int index) {
  index = min(index, p_count - 1);
  int row = index / p_row;
  int table = row / p_picks;
  int at = table / p_outer * p_picks + row - table * p_picks;
  int low = load_indices(at);
#if INT64_INDICES
  int high = WORD(indices, 2 * at + 1);
#else
  int high = low >> 31;
#endif
  if (high != low >> 31 || low < -p_extent || low >= p_extent) {
    if ((ATOMIC_OR(status, 0, 1) & 1) == 0) {
      ATOMIC_OR(status, 2, low);
      ATOMIC_OR(status, 3, high);
      ATOMIC_OR(status, 1, p_extent);
    }
    low = 0;
  }
  return load_x((table * p_extent + (low < 0 ? low + p_extent : low)) * p_row + index - row * p_row);
}

void compute(ARGS int group, int thread) {
  int index = 4 * (group * THREADS + thread);
  if (index >= p_count) return;
  store4(PASS index, INT4(pick(PASS index), pick(PASS index + 1), pick(PASS index + 2), pick(PASS index + 3)));
}
