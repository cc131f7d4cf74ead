// Overwrite. The state is p_extent rows of p_row elements, and p_picks indices choose the rows to
// replace. Where an index occurs twice the later update must win, so there are four passes:
//
// - SAVES writes the journal that ops::Overwrite describes, and reports an index that is out of
//   range in `status`, as gather.cl does. Every pass takes such an index for 0, and the host then
//   undoes the run.
// - RELEASES sets `owners` to 0 for each chosen row.
// - CLAIMS raises that to the position of the last index that chooses the row.
// - WRITES copies each update that owns its row.

#define SHARED_ARRAYS(EACH)

int chosen_row(ARGS int pick) {
  int low = load_indices(pick);
#if INT64_INDICES
  int high = WORD(indices, 2 * pick + 1);
#else
  int high = low >> 31;
#endif
  if (high == low >> 31 && low >= -p_extent && low < p_extent) return low < 0 ? low + p_extent : low;
#if SAVES
  if ((ATOMIC_OR(status, 0, 1) & 1) == 0) {
    ATOMIC_OR(status, 2, low);
    ATOMIC_OR(status, 3, high);
    ATOMIC_OR(status, 1, p_extent);
  }
#endif
  return 0;
}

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
  int pick = item / p_row;
  int row = chosen_row(PASS pick);
  if (load_owners(row) == pick) store(PASS row * p_row + item % p_row, load_updates(item));
#endif
}
