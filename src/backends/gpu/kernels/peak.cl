// Measures peak FLOP/s. It does nothing but multiply-adds, in CHAINS independent chains so that
// their latency is hidden.

#define SHARED_ARRAYS(EACH)

void compute(ARGS int group, int thread) {
  float factor = 0.5f + to_float(thread) / 1024.0f;
  float4 sums[CHAINS];
  UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = FLOAT4(0.1f, 0.2f, 0.3f, 0.4f) + to_float(group + i);
  for (int iteration = 0; iteration < p_iterations; ++iteration) {
    UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = multiply_add(factor, sums[i], FLOAT4(1.0f, 2.0f, 3.0f, 4.0f));
  }
  UNROLL for (int i = 1; i < CHAINS; ++i) sums[0] += sums[i];
  store(PASS group * THREADS + thread, bits_of(sums[0].x + sums[0].y + sums[0].z + sums[0].w));
}
