// The running total of a reduction. That of an arg-reduction is an element's bits and its position.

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

#if POSITIONS
#define TOTAL int2
TOTAL join(TOTAL a, TOTAL b, int last_of_ties) {
  if (a.y < 0 || b.y < 0) return a.y < 0 ? b : a;
  if (beats(number_of(a.x), number_of(b.x))) return a;
  if (beats(number_of(b.x), number_of(a.x))) return b;
  return (a.y < b.y) != (last_of_ties != 0) ? a : b;
}
#else
#define TOTAL NUMBER
TOTAL join(TOTAL a, TOTAL b, int how) { return JOIN(a, b); }
#endif
