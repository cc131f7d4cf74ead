// One row of x times compact weights, as when a decoder makes a token. Its speed is that of reading
// the weights, so each is read once, in loads of 16 bytes that adjacent threads make side by side.
//
// A thread sums four columns, and K_SPLITS threads share their depth. They take turns with runs of
// RUN_WORDS words, which lie within one block and so are scaled once.

#define COLUMN_THREADS (THREADS / K_SPLITS)
#define RUN (RUN_WORDS * CODES_IN_WORD)

#define SHARED_ARRAYS(EACH) EACH(float4, partial_sums, THREADS)
SHARED_ARRAYS(DECLARE_SHARED)

void compute(ARGS SHARED_ARGS int group, int thread) {
  int column = 4 * (group * COLUMN_THREADS + thread % COLUMN_THREADS);
  int existing = min(column, p_w_depth_step - 4);
  int split = thread / COLUMN_THREADS;

  float4 sum = FLOAT4(0, 0, 0, 0);
  for (int start = split * RUN; start < p_depth; start += K_SPLITS * RUN) {
    BlockScales scales;
    load_block_scales(PASS existing, start, INTO(scales));
    float4 run = FLOAT4(0, 0, 0, 0);
    UNROLL for (int word = 0; word < RUN_WORDS; ++word) {
      int k = start + word * CODES_IN_WORD;
      int4 words = code_words(PASS existing, k);
      UNROLL for (int i = 0; i < CODES_IN_WORD; i += 4) {
        float4 a = load4_x(k + i);
        run = multiply_add(a.x, steps_at(words, i, scales), run);
        run = multiply_add(a.y, steps_at(words, i + 1, scales), run);
        run = multiply_add(a.z, steps_at(words, i + 2, scales), run);
        run = multiply_add(a.w, steps_at(words, i + 3, scales), run);
      }
    }
    sum = multiply_add(run, scales.scales, sum);
  }

#if K_SPLITS > 1
  partial_sums[thread] = sum;
  BARRIER();
  if (split != 0) return;
  UNROLL for (int other = 1; other < K_SPLITS; ++other) sum += partial_sums[thread + other * COLUMN_THREADS];
#endif
  if (column >= p_columns) return;
  int count = p_columns - column;
  OutputChannels outputs;
  load_output_channels(PASS channels_from(column, count), INTO(outputs));
  finish_sums(PASS column, count, outputs, sum);
}
