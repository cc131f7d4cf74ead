// Attention, as src/ops/linear/attention.hpp defines it, with an online softmax so that the scores
// are never stored.
//
// A row is one query of one head. The rows that share a kv head are numbered query by query, and a
// work-group takes ROWS of them, so that it reads each key and value once for all. It goes through
// the keys THREADS at a time. First each thread scores one key. Then each adds up one vec4 of the
// weighted values, over one of p_slices slices of those keys.

#define SHARED_ARRAYS(EACH)                \
  EACH(float4, queries, ROWS * DEPTH_VECS) \
  EACH(float, scores, ROWS * THREADS)      \
  EACH(float, maxima, ROWS)                \
  EACH(float4, partial_sums, THREADS)
SHARED_ARRAYS(DECLARE_SHARED)

// Four elements from `at` on, of which `count` exist. The others are 0.
#if VECTORISED
#define LOAD_SOME(load, load4, at, count) load4(at)
#else
#define LOAD_SOME(load, load4, at, count)                                                \
  FLOAT4(load(at), (count) > 1 ? load((at) + 1) : 0.0f, (count) > 2 ? load((at) + 2) : 0.0f, \
         (count) > 3 ? load((at) + 3) : 0.0f)
#endif

// An int64, clamped to a range in which adding a position can't overflow.
int position_of(int low, int high) {
  return high == low >> 31 ? clamp(low, -(1 << 30), 1 << 30) : high < 0 ? -(1 << 30) : 1 << 30;
}

// What is subtracted from scores before their exponentials are taken. It stays 0 while all of them
// are -infinity, so that those get a weight of 0 rather than NaN.
float shift_for(float maximum) { return bits_of(maximum) == bits_of(-INFINITE) ? 0.0f : maximum; }

// Returns a row's query and head. A row beyond the last repeats the last.
int2 locate_query(ARGS int row, int kv_head) {
  row = min(row, p_rows - 1);
  int query = over_sharing(row);
  return INT2(query, (kv_head - query) * p_sharing + row);
}

float with_masks(ARGS float score, int entry, int2 row, int key) {
#if HAS_HIDDEN
  if (load_hidden(entry * p_hidden_0 + row.y * p_hidden_1 + row.x * p_hidden_2 + key * p_hidden_3) != 0) score = 0.0f;
#endif
#if HAS_MASK
  score += load_mask(entry * p_mask_0 + row.y * p_mask_1 + row.x * p_mask_2 + key * p_mask_3);
#endif
  return score;
}

// A compiler may take a product with a literal 0 to be 0, though it is NaN unless x is finite.
float times_zero(float x) { return is_finite(x) ? 0.0f : NOT_A_NUMBER; }

// One vec4 of the sum of the first `keys` values, when every weight is 0.
float4 sum_with_zero_weights(ARGS int first_key, int keys, int column) {
  float4 sum = FLOAT4(0, 0, 0, 0);
  for (int key = 0; key < keys; ++key) {
    int at = (first_key + key * p_key_step) * p_value_depth + column;
    float4 four = LOAD_SOME(load_v, load4_v, at, p_value_depth - column);
    sum += FLOAT4(times_zero(four.x), times_zero(four.y), times_zero(four.z), times_zero(four.w));
  }
  return sum;
}

void compute(ARGS SHARED_ARGS int group, int thread) {
  int lane = over_row_tiles(group);
  int first_row = (group - lane * p_row_tiles) * ROWS;
  int entry = over_kv_heads(lane);
  int kv_head = lane - entry * p_kv_heads;
  // The keys and the values have the same layout, in units of their own depths.
  int first_key = entry * p_entry_step + kv_head * p_head_step;

  int keys = p_keys;
#if HAS_LENGTHS
  keys = clamp(position_of(load_lengths(entry * p_lengths_step), WORD(lengths, 2 * entry * p_lengths_step + 1)), 0, keys);
#endif
  // Query i sees the keys up to i + offset.
#if HAS_OFFSETS
  int offset = position_of(load_offsets(entry * p_offsets_step), WORD(offsets, 2 * entry * p_offsets_step + 1));
#else
  int offset = p_causal != 0 ? keys - p_queries : keys;
#endif
  keys = min(keys, locate_query(PASS first_row + ROWS - 1, kv_head).x + offset + 1);

  for (int i = thread; i < ROWS * DEPTH_VECS; i += THREADS) {
    int2 row = locate_query(PASS first_row + i / DEPTH_VECS, kv_head);
    int along = 4 * (i % DEPTH_VECS);
    int at = ((entry * p_queries + row.x) * p_heads + row.y) * p_depth + along;
    queries[i] = LOAD_SOME(load_q, load4_q, at, p_depth - along) * float_of(p_query_scale);
  }
  BARRIER();

  int slice = over_value_vecs(thread);
  int column = 4 * (thread - slice * p_value_vecs);
  float4 sums[ROWS];
  float totals[ROWS];
  float largest[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    sums[r] = FLOAT4(0, 0, 0, 0);
    totals[r] = 0.0f;
    largest[r] = -INFINITE;
  }
  // Thread r keeps the largest score so far of row r.
  float maximum = -INFINITE;

  for (int start = 0; start < keys; start += THREADS) {
    int count = min(keys - start, THREADS);
    int key = min(start + thread, keys - 1);
    int key_at = (first_key + key * p_key_step) * p_depth;
    float4 products[ROWS];
    UNROLL for (int r = 0; r < ROWS; ++r) products[r] = FLOAT4(0, 0, 0, 0);
    for (int i = 0; i < DEPTH_VECS; ++i) {
      float4 four = LOAD_SOME(load_k, load4_k, key_at + 4 * i, p_depth - 4 * i);
      UNROLL for (int r = 0; r < ROWS; ++r) products[r] = multiply_add(queries[r * DEPTH_VECS + i], four, products[r]);
    }
    float own_scores[ROWS];
    UNROLL for (int r = 0; r < ROWS; ++r) {
      int2 row = locate_query(PASS first_row + r, kv_head);
      float product = (products[r].x + products[r].y) + (products[r].z + products[r].w);
      float score = with_masks(PASS product * float_of(p_score_scale), entry, row, key);
      own_scores[r] = key <= row.x + offset ? score : -INFINITE;
      scores[thread * ROWS + r] = own_scores[r];
    }
    BARRIER();
    if (thread < ROWS) {
      for (int i = 0; i < count; ++i) maximum = float_max(maximum, scores[i * ROWS + thread]);
      maxima[thread] = maximum;
    }
    BARRIER();
    UNROLL for (int r = 0; r < ROWS; ++r) {
      float shift = shift_for(maxima[r]);
      float decay = exp(largest[r] - shift);
      largest[r] = maxima[r];
      sums[r] *= decay;
      totals[r] *= decay;
      scores[thread * ROWS + r] = exp(own_scores[r] - shift);
    }
    BARRIER();
    for (int i = slice < p_slices ? slice : count; i < count; i += p_slices) {
      int at = (first_key + (start + i) * p_key_step) * p_value_depth + column;
      float4 four = LOAD_SOME(load_v, load4_v, at, p_value_depth - column);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        float weight = scores[i * ROWS + r];
        sums[r] = multiply_add(weight, four, sums[r]);
        totals[r] += weight;
      }
    }
    BARRIER();
  }

  // The threads of slice 0 add up the other slices' sums, and store the results.
  UNROLL for (int r = 0; r < ROWS; ++r) {
    partial_sums[thread] = sums[r];
    scores[thread] = totals[r];
    BARRIER();
    if (slice == 0 && first_row + r < p_rows) {
      float4 sum = sums[r];
      float total = totals[r];
      for (int other = 1; other < p_slices; ++other) {
        sum += partial_sums[thread + other * p_value_vecs];
        total += scores[thread + other * p_value_vecs];
      }
      int2 row = locate_query(PASS first_row + r, kv_head);
      bool sees_keys = keys > 0 && row.x + offset >= 0;
      float4 mean;
      if (!is_nan(total) && total != 0.0f) {
        mean = sum / total;
      } else if (!sees_keys) {
        mean = FLOAT4(0, 0, 0, 0);
      } else if (p_zeroes_nan_weights == 0) {
        mean = FLOAT4(NOT_A_NUMBER, NOT_A_NUMBER, NOT_A_NUMBER, NOT_A_NUMBER);
      } else {
        // A total of 0 means that the weights were 0 already.
        mean = is_nan(total) ? sum_with_zero_weights(PASS first_key, keys, column) : sum;
      }
      finish_some(PASS ((entry * p_queries + row.x) * p_heads + row.y) * p_value_depth + column,
                  p_value_depth - column, mean);
    }
    BARRIER();
  }
}
