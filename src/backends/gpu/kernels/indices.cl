// Reads the operand `indices`, whose elements choose among p_extent rows and count from the end if
// they are negative.
//
// An index that is out of range chooses row 0. With REPORTS_BAD_INDICES, the first thread to meet
// one also fills `status` with 1, the extent, and the low and high words of the index. The host then
// reports the error.

int chosen_row(ARGS int pick) {
  int low = load_indices(pick);
#if INT64_INDICES
  int high = WORD(indices, 2 * pick + 1);
#else
  int high = low >> 31;
#endif
  if (high == low >> 31 && low >= -p_extent && low < p_extent) return low < 0 ? low + p_extent : low;
#if REPORTS_BAD_INDICES
  if ((ATOMIC_OR(status, 0, 1) & 1) == 0) {
    ATOMIC_OR(status, 2, low);
    ATOMIC_OR(status, 3, high);
    ATOMIC_OR(status, 1, p_extent);
  }
#endif
  return 0;
}
