// Scatter and Overwrite. The result is p_extent rows of p_row elements, and p_picks indices choose
// the rows to update. Where an index occurs twice the updates apply in order, so there are passes:
//
// - SAVES, for Overwrite alone, writes the journal that ops::Overwrite describes.
// - RELEASES sets `owners` to 0 for each chosen row.
// - CLAIMS raises that to the position of the last index that chooses the row.
// - WRITES copies each update that owns its row. With COMBINE, the owner's threads instead combine
//   all the row's updates with what it holds.

#define SHARED_ARRAYS(EACH)

#if SAVES
// The journal's numbers are the host's size_t, each of which takes this many elements.
#define PARTS (SIZE_BITS / RESULT_BITS)

int part_of(int number, int part) {
  return part * RESULT_BITS < 32 ? number >> (part * RESULT_BITS) : 0;
}

int journal_element(ARGS int item) {
  int row_bytes = p_row * (RESULT_BITS / 8);
  if (item < 2 * PARTS) return part_of(item < PARTS ? p_picks : row_bytes, item % PARTS);
  int at = item - 2 * PARTS;
  int row = chosen_row(PASS at / (PARTS + p_row));
  int part = at % (PARTS + p_row);
  if (part < PARTS) return part_of(row * row_bytes, part);
  return load_x(row * p_row + part - PARTS);
}
#endif

#ifdef COMBINE
int combined(ARGS int bits, int row, int column, int last_pick) {
  for (int pick = 0; pick <= last_pick; ++pick) {
    if (chosen_row(PASS pick) != row) continue;
#if INTEGERS
    bits = COMBINE(bits, load_updates(pick * p_row + column));
#else
    bits = bits_of(COMBINE(float_of(bits), load_updates(pick * p_row + column)));
#endif
  }
  return bits;
}
#endif

void compute(ARGS int group, int thread) {
  int item = group * THREADS + thread;
  if (item >= p_count) return;
#if SAVES
  store(PASS item, journal_element(PASS item));
#elif RELEASES
  ATOMIC_AND(result, chosen_row(PASS item), 0);
#elif CLAIMS
  ATOMIC_MAX(result, chosen_row(PASS item), item);
#elif WRITES
  int pick = over_row(item);
  int column = item - pick * p_row;
  int row = chosen_row(PASS pick);
  if (load_owners(row) != pick) return;
  int at = row * p_row + column;
#ifdef COMBINE
  store(PASS at, combined(PASS WORD(result, at), row, column, pick));
#else
  store(PASS at, load_updates(item));
#endif
#endif
}
