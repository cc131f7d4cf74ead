// Defines TOTAL and `combine` for reduce.cl. It comes before row_reduction.cl in the program.
//
// The total of an arg-min or arg-max is the best element's bits and its index, which is -1 until
// there is one. For other reductions the host defines COMBINE and COMBINE_SUBGROUP.

#if INTEGERS
#define NUMBER int
#define number_of(bits) (bits)
#define bits_of_number(x) (x)
#define beats(a, b) (LARGEST != 0 ? (a) > (b) : (a) < (b))
#else
#define NUMBER float
#define number_of(bits) float_of(bits)
#define bits_of_number(x) bits_of(x)
#define beats(a, b) ((LARGEST != 0 ? (a) > (b) : (a) < (b)) || (is_nan(a) && !is_nan(b)))
#endif

#if ARG_REDUCTION
#define TOTAL int2
TOTAL combine(TOTAL a, TOTAL b, int last_of_ties) {
  if (a.y < 0 || b.y < 0) return a.y < 0 ? b : a;
  if (beats(number_of(a.x), number_of(b.x))) return a;
  if (beats(number_of(b.x), number_of(a.x))) return b;
  return (a.y < b.y) != (last_of_ties != 0) ? a : b;
}
#else
#define TOTAL NUMBER
TOTAL combine(TOTAL a, TOTAL b, int how) { return COMBINE(a, b); }
#if SUBGROUPS
TOTAL combine_subgroup(TOTAL own, int how) { return COMBINE_SUBGROUP(own); }
#endif
#endif
