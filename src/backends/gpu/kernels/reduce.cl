// One pass of a Reduce. It cuts each row into p_chunks chunks and reduces each, so its result is
// [outer, chunks, inner]. The host adds passes until one chunk is left.

void compute(ARGS SHARED_ARGS int group, int thread) {
  int index = ROW(group, thread);
  int row = min(index, p_rows - 1);
  int chunk = row / p_inner % p_chunks;
  int start = row / p_inner / p_chunks * p_extent * p_inner + row % p_inner;
  int end = min((chunk + 1) * p_chunk_size, p_extent);

#if ARG_REDUCTION
  TOTAL total = INT2(0, -1);
#else
  TOTAL total = number_of(p_identity);
#endif
  for (int i = chunk * p_chunk_size + SLICE(thread); i < end; i += p_slices) {
    NUMBER element = load_x(start + i * p_inner);
#if ARG_REDUCTION
    total = combine(total, INT2(bits_of_number(element), i), p_last_of_ties);
#else
    total = combine(total, element - number_of(p_x_zero_point), 0);
#endif
  }
  total = combine_slices(PASS PASS_SHARED thread, total, p_last_of_ties);

  if (index >= p_rows || SLICE(thread) != 0) return;
#if ARG_REDUCTION
  finish(PASS index, total.y);
#elif QUANTISES
  finish(PASS index, quantise(float_of_sum(total, 0), float_of(p_multiplier), p_zero_point, p_lowest, p_highest));
#elif INTEGERS
  finish(PASS index, int_div(total, p_divisor));
#else
  finish(PASS index, total / float_of(p_divisor));
#endif
}
