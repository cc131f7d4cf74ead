// What reductions, softmax and normalisation share. x is [outer, extent, inner], and a line runs
// along the extent. p_slices threads of a group share a line, and join their totals at the end.
// A kernel first defines TOTAL, the type of those, and `TOTAL join(TOTAL, TOTAL, int how)`.

#define SHARED_ARRAYS(EACH) EACH(TOTAL, totals, THREADS)
SHARED_ARRAYS(DECLARE_SHARED)

// Neighbouring threads read neighbouring elements, whichever way that is.
#define SLICE(thread) ((thread) / p_slice_step % p_slices)
#define LINE(group, thread) \
  ((group) * (THREADS / p_slices) + (thread) / p_line_step % (THREADS / p_slices))

// Every thread of the group must call it, and each gets its line's total.
TOTAL join_slices(ARGS SHARED_ARGS int thread, TOTAL own, int how) {
  int slice = SLICE(thread);
  totals[thread] = own;
  BARRIER();
  for (int distance = THREADS / 2; distance > 0; distance >>= 1) {
    if (slice < distance && distance < p_slices) {
      totals[thread] = join(totals[thread], totals[thread + distance * p_slice_step], how);
    }
    BARRIER();
  }
  TOTAL total = totals[thread - slice * p_slice_step];
  BARRIER();
  return total;
}
