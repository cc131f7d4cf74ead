// Defines TOTAL and `combine` for normalise.cl, which needs both sums and maxima. It comes before
// row_reduction.cl in the program.

#define SUMMED 0
#define LARGEST 1

#if INTEGERS
#define TOTAL int
TOTAL combine(TOTAL a, TOTAL b, int how) { return how == LARGEST ? max(a, b) : a + b; }
#else
#define TOTAL float
TOTAL combine(TOTAL a, TOTAL b, int how) { return how == LARGEST ? float_max(a, b) : a + b; }
#endif

#if SUBGROUPS
TOTAL combine_subgroup(TOTAL own, int how) { return how == LARGEST ? subgroup_max(own) : subgroupAdd(own); }
#endif
