// The kernel for a Map that isn't fused into another kernel. The generated epilogue does all the
// work, four elements to a thread.

#define SHARED_ARRAYS(EACH)

void compute(ARGS int group, int thread) {
  int index = 4 * (group * THREADS + thread);
  if (index < p_count) finish4(PASS index, INT4(0, 0, 0, 0));
}
