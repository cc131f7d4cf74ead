// Copies p_count elements between two layouts, each of which is lanes of p_*_length elements that
// start p_*_pitch apart. The result's first lane starts at p_offset.
//
// With CHECKS_STARTS it is the Append of a batch, and sets bit 1 of `status` unless each of the
// int64 `starts` is p_length.

#define SHARED_ARRAYS(EACH)

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  if (item >= p_count) return;
#if CHECKS_STARTS
  if (item < p_sequences) {
    if (load_starts(item) != p_length || WORD(starts, 2 * item + 1) != 0) ATOMIC_OR(status, 0, 2);
  }
#endif
  int source = item + over_from_length(item) * (p_from_pitch - p_from_length);
  store(PASS p_offset + item + over_to_length(item) * (p_to_pitch - p_to_length), load_x(source));
}
