// Stores the parameter p_number as the result's one element.

#define SHARED_ARRAYS(EACH)

void compute(ARGS int group, int thread) {
  if (thread == 0) store(PASS 0, p_number);
}
