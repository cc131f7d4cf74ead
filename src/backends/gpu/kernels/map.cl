// A Map that follows no other kernel: the epilogue is all there is to it.

#define SHARED_ARRAYS(EACH)

void compute(ARGS int group, int thread) {
  int index = 4 * (group * THREADS + thread);
  if (index < p_count) finish4(PASS index, INT4(0, 0, 0, 0));
}
