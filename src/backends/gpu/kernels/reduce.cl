// One pass of a reduction. It cuts each line into p_chunks, and gives [outer, chunks, inner].

void compute(ARGS SHARED_ARGS int group, int thread) {
  int index = LINE(group, thread);
  int line = min(index, p_lines - 1);
  int chunk = line / p_inner % p_chunks;
  int start = line / p_inner / p_chunks * p_extent * p_inner + line % p_inner;
  int end = min((chunk + 1) * p_chunk_size, p_extent);

#if POSITIONS
  TOTAL total = INT2(0, -1);
#else
  TOTAL total = number_of(p_identity);
#endif
  for (int i = chunk * p_chunk_size + SLICE(thread); i < end; i += p_slices) {
    NUMBER element = load_x(start + i * p_inner);
#if POSITIONS
    total = join(total, INT2(bits_of_number(element), i), p_last_of_ties);
#else
    total = join(total, element - number_of(p_x_zero_point), 0);
#endif
  }
  total = join_slices(PASS PASS_SHARED thread, total, p_last_of_ties);

  if (index >= p_lines || SLICE(thread) != 0) return;
#if POSITIONS
  finish(PASS index, total.y);
#elif QUANTISES
  finish(PASS index, quantise(float_of_sum(total, 0), float_of(p_multiplier), p_zero_point, p_lowest, p_highest));
#elif INTEGERS
  finish(PASS index, int_div(total, p_divisor));
#else
  finish(PASS index, total / float_of(p_divisor));
#endif
}
