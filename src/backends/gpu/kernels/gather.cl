// Gather. x is seen as [tables, p_extent, p_row], and p_picks indices select rows from each table.
// Each p_outer consecutive tables form a batch entry, and share their indices. A thread writes four
// elements.
//
// With CODE_BITS there is one table, whose rows are the columns of the compact weights `w`.

#define SHARED_ARRAYS(EACH)

int pick(ARGS int index) {
  index = min(index, p_count - 1);
  int row = over_row(index);
  int along = index - row * p_row;
  int table = over_picks(row);
  int chosen = chosen_row(PASS over_outer(table) * p_picks + row - table * p_picks);
#if CODE_BITS
  BlockScales scales;
  load_block_scales(PASS chosen & ~3, along, INTO(scales));
  int4 words = code_words(PASS chosen & ~3, along);
  PRECISE float4 four = steps_at(words, along & (CODES_IN_WORD - 1), scales) * scales.scales;
  int lane = chosen & 3;
  return bits_of(lane == 0 ? four.x : lane == 1 ? four.y : lane == 2 ? four.z : four.w);
#else
  return load_x((table * p_extent + chosen) * p_row + along);
#endif
}

void compute(ARGS int group, int thread) {
  int index = 4 * (group * THREADS + thread);
  if (index >= p_count) return;
  store4(PASS index, INT4(pick(PASS index), pick(PASS index + 1), pick(PASS index + 2), pick(PASS index + 3)));
}
