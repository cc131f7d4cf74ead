// The running totals of softmax and normalisation.

#define SUMMED 0
#define LARGEST 1

#if INTEGERS
#define TOTAL int
TOTAL join(TOTAL a, TOTAL b, int how) { return how == LARGEST ? max(a, b) : a + b; }
#else
#define TOTAL float
TOTAL join(TOTAL a, TOTAL b, int how) { return how == LARGEST ? float_max(a, b) : a + b; }
#endif
