// Reduces rows within a work-group, for Reduce, Softmax and Normalise.
//
// x is seen as [outer, extent, inner], and a row is the `extent` elements that have the same outer
// and inner positions. p_slices threads share a row. Each accumulates a slice of it, which is every
// p_slices-th element, and their totals are then combined as a tree in shared memory.
//
// With SUBGROUPS the whole work-group shares one row, so it doesn't matter which threads a subgroup
// holds. Each subgroup then combines its totals in registers, and only those results are shared.
//
// An earlier file must define TOTAL, the type of a total, and `TOTAL combine(TOTAL, TOTAL, int
// how)`. With SUBGROUPS it must also define `TOTAL combine_subgroup(TOTAL, int how)`.

#define SHARED_ARRAYS(EACH) EACH(TOTAL, totals, THREADS)
SHARED_ARRAYS(DECLARE_SHARED)

// The slice and the row that a thread works on. The host sets the two steps so that adjacent
// threads read adjacent elements.
#define SLICE(thread) ((thread) / p_slice_step % p_slices)
#define ROW(group, thread) \
  ((group) * (THREADS / p_slices) + (thread) / p_row_step % (THREADS / p_slices))

// Returns the total of the thread's row. It has barriers, so every thread of the work-group must
// call it.
TOTAL combine_slices(ARGS SHARED_ARGS int thread, TOTAL own, int how) {
#if SUBGROUPS
  TOTAL of_subgroup = combine_subgroup(own, how);
  if (subgroupElect()) totals[gl_SubgroupID] = of_subgroup;
  BARRIER();
  TOTAL total = totals[0];
  for (uint other = 1u; other < gl_NumSubgroups; ++other) total = combine(total, totals[other], how);
#else
  int slice = SLICE(thread);
  totals[thread] = own;
  BARRIER();
  for (int distance = THREADS / 2; distance > 0; distance >>= 1) {
    if (slice < distance && distance < p_slices) {
      totals[thread] = combine(totals[thread], totals[thread + distance * p_slice_step], how);
    }
    BARRIER();
  }
  TOTAL total = totals[thread - slice * p_slice_step];
#endif
  BARRIER();
  return total;
}
