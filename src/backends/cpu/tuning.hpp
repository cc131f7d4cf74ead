#pragma once

// The numbers that decide how fast the cpu backend is: block sizes, cache budgets, thresholds and
// time estimates. Each comment says what its number trades off. Some must be multiples of a
// vector's width, so run test_backends after changing one.
//
// Register tiles aren't here, since they follow from an instruction set's registers and stand
// beside each inner loop.
//
// A name that ends in `_ns` is an estimate of nanoseconds on one core. Estimates decide only how a
// step is split between threads, whether convolutions are chained, and how often a kernel checks
// for cancellation, so they need be right only to a small factor.

#include <cstdint>

namespace falconet::cpu {

/// The size of one core's L2 cache, kept between 256 KB and 2 MB. The budgets below are shares of
/// it.
int64_t usable_l2_bytes();

namespace tuning {

// Threads

/// The least work that is worth another thread. Handing work to a core, and fetching its results
/// back, takes a microsecond or two.
constexpr double min_work_per_thread_ns = 1500;
/// A thread gets several tasks only if each is this long. More tasks let a thread that has finished
/// help a slow one, but each task has a cost of its own.
constexpr double min_work_per_extra_task_ns = 100'000;
constexpr double max_tasks_per_thread = 4;
/// A convolution with fewer groups of rows than this for each thread would share them unevenly, so
/// it is split by output channels instead.
constexpr int64_t min_row_groups_per_thread = 4;
/// With larger weights, a convolution gets no extra tasks, since each task reads all the weights.
inline int64_t max_weight_bytes_for_extra_tasks() { return usable_l2_bytes() / 3; }

// Cancellation. Each number trades the cost of the checks against the delay before a call stops.

/// The work between two checks. A check costs a ten-thousandth of this, and a kernel whose estimate
/// is a hundred times too low still stops in time.
constexpr double check_interval_ns = 250'000;
/// A microkernel makes no check, so one call of it gets at most this many rows times k-steps.
constexpr int64_t gemm_max_row_steps_per_call = 1 << 24;
/// A GEMM block whose rows times weight bytes exceed this checks before each panel.
constexpr int64_t gemm_max_unchecked_block_work = 1 << 28;
constexpr int64_t packing_max_unchecked_bytes = 1 << 20;
constexpr int64_t copy_max_unchecked_elements = 1 << 21;
constexpr int64_t max_pool_rows_between_checks = 16;
/// The blocks that a Map of one instruction computes between checks. Its time estimate is no guide,
/// since an instruction without a SIMD form takes a thousand times as long as the others.
constexpr int64_t map_blocks_between_checks = 1024;
/// Softmax and Normalise check within a row or column only if it has more elements than the first
/// number. They then check at the intervals that follow. The first interval is a multiple of four
/// of the widest vectors.
constexpr int64_t normalisation_max_unchecked_elements = 1 << 22;
constexpr int64_t normalisation_elements_between_checks = 1 << 16;
constexpr int64_t normalisation_rows_between_checks = 256;
/// A cautious time for one tap of one block of pixels, which spaces the checks in a large window.
constexpr double general_depthwise_block_tap_ns = 2;

// GEMM. A block is the rows of A that are multiplied by each panel of B in turn.

/// A block's rows are a multiple of this, which the height of every AVX-512 tile divides.
constexpr int64_t gemm_row_multiple = 24;
/// A taller block reads B less often, but keeps more of A and of the results in the cache.
constexpr int64_t gemm_min_block_rows = 2 * gemm_row_multiple;
constexpr int64_t gemm_max_block_rows = 1024;
/// Threads take a MatMul's rows in multiples of the height of the widest tile.
constexpr int64_t gemm_task_row_multiple = 6;
/// Weights up to this size stay in L2, so a block's inputs and results are sized to stay in L1.
inline int64_t gemm_max_small_weight_bytes() { return usable_l2_bytes() / 4; }
constexpr int64_t gemm_l1_block_bytes = 28 << 10;
/// Larger weights come from memory once for each block, so its inputs may take this much of L2.
inline int64_t gemm_l2_block_bytes() { return usable_l2_bytes() / 3; }
/// A float panel that is larger than this is multiplied in blocks of its depth. Each block costs a
/// load and a store of the partial sums.
inline int64_t gemm_depth_block_panel_bytes() { return usable_l2_bytes() / 5; }
/// With large weights, the epilogue's Map runs after this many columns. More columns spread the
/// cost of calling it, and fewer keep the results in the cache.
constexpr int64_t gemm_epilogue_columns = 256;
/// The epilogue's operands are prefetched if the output is this many times the weights' size.
constexpr int64_t gemm_epilogue_prefetch_ratio = 4;
/// Limits on the input that a convolution pads and converts at once. A longer strip copies fewer
/// rows twice, and a shorter one stays in the cache.
inline int64_t gemm_strip_bytes() { return usable_l2_bytes() / 8; }
constexpr int64_t gemm_max_strip_pixels = 4096;
/// Larger weights are unlikely to be in L1, so each panel prefetches the next.
constexpr int64_t gemm_max_unprefetched_weight_bytes = 64 << 10;
/// Without dot products, a dense layer with this many 8-bit weights keeps them as int8 rather than
/// int16. That halves the memory that one row reads, and costs many rows a few percent.
constexpr int64_t gemm_min_weights_kept_as_int8 = 64 << 10;
/// A larger output can't stay in the cache, so its rows are prefetched this far ahead.
inline int64_t gemm_max_unprefetched_output_bytes() { return 2 * usable_l2_bytes(); }
constexpr int64_t gemm_prefetch_rows = 2 * gemm_row_multiple;
/// A float GEMM with no more columns than this uses AVX2 in place of AVX-512. On CPUs that take two
/// cycles for a 512-bit instruction, half-empty vectors would halve its speed.
constexpr int64_t gemm_max_columns_for_avx2 = 8;
/// With less depth, adding up the narrow microkernel's partial sums costs more than they save.
constexpr int64_t gemm_min_narrow_depth = 16;
/// Integer weights are converted in tiles of this many columns and depth, which fit in L1. The
/// depth is a multiple of every microkernel's depth per k-step.
constexpr int64_t packing_tile_columns = 16;
constexpr int64_t packing_tile_depth = 256;
/// The time for one k-step of one row by one vector of columns.
constexpr double gemm_vector_step_ns = 0.2;
/// Added to the rows for the cost of reading the weights, which dominates when rows are few, and to
/// the k-steps for the cost of starting and storing a tile.
constexpr int64_t gemm_overhead_rows = 6;
constexpr int64_t gemm_overhead_k_steps = 6;
constexpr double packing_byte_ns = 0.1;

// Compact weights

/// Fewer weights than this are expanded to float32, unless their activations are rounded too. They
/// stay in the cache either way, and the float32 kernels suit small layers better.
constexpr int64_t compact_min_weights = 32 << 10;
/// Large weights come from memory once for each block of staged rows, which has to stay in L2.
inline int64_t compact_block_bytes() { return usable_l2_bytes() * 5 / 8; }
/// The results that go through the epilogue's Map together. More spread the cost of calling it, and
/// fewer stay in the cache.
constexpr int64_t compact_tile_elements = 16 << 10;
/// The multiply-adds between two checks for cancellation.
constexpr int64_t compact_max_unchecked_work = 1 << 26;
constexpr double compact_weight_byte_ns = 0.04;
constexpr double compact_lookup_element_ns = 2;
constexpr double round_element_ns = 0.5;

// Convolution chains

/// Every strip reads the weights of the whole chain again, so they have to stay in L2.
inline int64_t chain_max_weight_bytes() { return usable_l2_bytes() / 3; }
/// The budget for a chain's ring buffers. A tensor that fits it stays in L2 without a chain.
inline int64_t chain_buffer_bytes() { return usable_l2_bytes() / 5; }
/// Neighbouring threads both compute the rows that their bands share. These bound that waste, as a
/// share of the chain's time and by the height of a band.
constexpr double chain_max_recomputed_share = 0.12;
constexpr int64_t chain_min_band_rows = 8;
/// A 1-D convolution that is longer than this runs down the rows, so that it can be cut into
/// strips.
constexpr int64_t conv_max_1d_row_length = 1024;

// Depthwise convolution

/// Threads take channels in blocks of this many: a cache line of 8-bit ones. It is a multiple of
/// every vector's lanes.
constexpr int64_t depthwise_block_channels = 64;
/// The kernels walk down a strip once for each vector of channels, so its input has to stay in L2.
/// A taller strip loads the weights less often.
inline int64_t depthwise_strip_bytes() { return usable_l2_bytes() / 8; }
constexpr int64_t depthwise_max_strip_rows = 32;
/// The dot-product kernel has a block of parameters for each channel at which a vector may start.
/// With more blocks than this, they take too much of the cache.
constexpr int64_t depthwise_dot_max_parameter_blocks = 64;
/// The general kernel's padded copy of a strip is sized to stay in L1.
constexpr int64_t general_depthwise_strip_bytes = 24 << 10;
constexpr double depthwise_dot_element_ns = 0.15;
/// The time for one tap of one vector. Each kernel's other work counts as so many more taps.
constexpr double depthwise_vector_tap_ns = 0.25;
constexpr int64_t sliding_depthwise_overhead_taps = 6;
constexpr int64_t general_depthwise_overhead_taps = 10;

// Winograd convolution

/// With fewer input or output channels, the transforms cost more than the multiplies that they
/// save.
constexpr int64_t winograd_min_channels = 16;
/// Transformed weights are four times as large. With more input times output channels than this,
/// they would wait on memory and swell the process, so they are transformed as they are used.
constexpr int64_t winograd_max_stored_channel_pairs = int64_t{128} * 128;
/// Transforming a weight costs as much as multiplying this many tiles by it.
constexpr int64_t winograd_weight_transform_tiles = 4;
/// A block's transformed inputs and sums should stay in L2, while more tiles in a block reuse each
/// weight more. That matters most where each block transforms the weights again.
inline int64_t winograd_block_bytes() { return usable_l2_bytes() / 2; }
constexpr int64_t winograd_min_block_tiles_stored = 12;
constexpr int64_t winograd_min_block_tiles_unstored = 36;
constexpr int64_t winograd_max_block_tiles = 60;
/// A larger input comes from memory, so it is prefetched in place of the weights.
inline int64_t winograd_max_unprefetched_input_bytes() { return 4 * usable_l2_bytes(); }
/// The transforms count as this many more input channels in the time estimate.
constexpr int64_t winograd_overhead_channels = 32;
/// The 8-bit form has smaller tiles, so it saves less for each transform, and more of them fit.
constexpr int64_t integer_winograd_min_channels = 32;
constexpr int64_t integer_winograd_max_block_tiles = 96;

// Attention

/// The rows that share a tile of keys, where a row is one head of one query. More of them spread
/// the cost of reading the tile, and fewer keep their queries and sums in the cache.
constexpr int64_t attention_block_rows = 128;
/// With fewer blocks or kv heads than this for each thread, the work is cut finer to balance it.
constexpr int64_t attention_min_blocks_per_thread = 6;
/// A kv head that serves no more rows than this is streamed, as tiles would leave most lanes idle.
constexpr int64_t attention_max_streamed_rows = 8;
/// Streamed keys go to threads in segments of this many, which is a multiple of every vector's
/// lanes. Each segment adds a partial result to merge.
constexpr int64_t attention_segment_keys = 256;
/// The scratch memory grows with a head's depth, so a deeper one is left to plain matmuls.
constexpr int64_t attention_max_depth = 4096;
/// Reading a key and a value from memory counts as this many rows in the time estimate.
constexpr int64_t attention_overhead_rows = 4;
/// The softmax of a score counts as this many k-steps in the time estimate.
constexpr int64_t attention_softmax_k_steps = 20;
constexpr double rotate_element_ns = 0.1;

// Map

/// The elements that go through all of a Map's passes together. A larger block spreads the cost of
/// calling each pass, and a smaller one keeps the intermediate values in L1.
constexpr int64_t map_block_elements = 512;
/// An exact 8-bit Map of more instructions than this is quicker as a lookup table.
constexpr int map_max_instructions_without_table = 4;
/// The times for one element.
constexpr double map_table_ns = 0.15;
constexpr double map_simd_base_ns = 0.05;
constexpr double map_simd_instruction_ns = 0.025;
constexpr double map_scalar_instruction_ns = 1;

// Copy and Gather

/// From this size on, the C library's memcpy, which aligns its stores, repays the cost of a call.
constexpr int copy_min_memcpy_bytes = 2048;
/// An inner loop of fewer and smaller items than these costs more than it moves, so it changes
/// places with a longer loop.
constexpr int64_t copy_min_inner_items = 8;
constexpr int64_t copy_min_inner_item_bytes = 32;
/// A Copy is split along an axis that gives each task this many positions, so that shares are even.
constexpr int64_t copy_min_positions_per_task = 8;
/// A transpose takes this many columns at a time, which bounds the cache lines that it has open. It
/// is a multiple of every tile's width.
constexpr int64_t transpose_block_columns = 256;
constexpr double copy_byte_ns = 0.04;
constexpr double copy_contiguous_row_ns = 0.7;
constexpr double copy_strided_element_ns = 0.15;
constexpr double gather_item_ns = 0.7;
constexpr double gather_byte_ns = 0.06;

// Reduce and Pool

/// Threads take results in strips of this many along the inner axis: four of the widest vectors.
constexpr int64_t reduce_strip_columns = 64;
constexpr double reduce_element_ns = 0.08;
constexpr double reduce_strip_ns = 3;
constexpr double pool_vector_ns = 1.5;
constexpr double pool_vector_tap_ns = 0.7;
constexpr double max_pool_rows_element_ns = 0.1;

// Softmax and Normalise

/// Each pass over a row waits for the pass before, so short rows go through the passes in groups of
/// about this many elements, which stay in L1.
constexpr int64_t normalisation_group_elements = 2048;
/// Threads take the columns of a Softmax in strips of this many: four of the widest vectors.
constexpr int64_t softmax_strip_columns = 64;
/// Normalising columns reads short rows as one of up to this width, to fill the vectors. The sums
/// of such a row are then combined by scalar code, so it has to stand for several rows' work.
constexpr int64_t normalise_max_folded_width = 256;
constexpr int64_t normalise_min_folded_rows = 8;
constexpr double softmax_element_ns = 0.4;
constexpr double softmax_row_ns = 5;
constexpr double softmax_8_bit_element_ns = 0.5;
constexpr double softmax_8_bit_row_ns = 20;
constexpr double normalise_row_ns = 5;
constexpr double normalise_row_element_ns = 0.15;
constexpr double normalise_column_element_ns = 0.25;

// Resize

/// A single resized axis counts as an image's rows if this many elements follow it, which fills the
/// vectors. Otherwise it counts as the columns.
constexpr int64_t resize_min_row_elements = 64;
/// Pixels that fill no more than one part in this many of a vector are gathered element by element.
constexpr int64_t resize_gather_ratio = 4;
/// With smaller pixels, copying a repeated output row is quicker than picking its pixels again.
constexpr int64_t resize_min_repicked_pixel_bytes = 64;
constexpr double resize_nearest_pixel_ns = 0.5;
constexpr double resize_element_ns = 0.2;
constexpr double resize_gathered_element_ns = 0.8;
constexpr double resize_tap_ns = 0.2;

// ReadFrame

constexpr double frame_tap_ns = 0.3;
constexpr double frame_element_ns = 0.2;

// GridSample and RoiAlign

/// The time to read and weigh one vector of a pixel's channels.
constexpr double sampled_vector_ns = 0.6;
/// A bin that reads more elements than this checks for cancellation before each row of them.
constexpr int64_t roi_align_max_unchecked_elements = 1 << 22;

// Scatter

constexpr int64_t scatter_max_unchecked_bytes = 1 << 21;
/// The time that a thread takes to pass over an update that is another thread's.
constexpr double scatter_passed_index_ns = 2;

// TopK and NonMaxSuppression

constexpr int64_t selection_max_unchecked_elements = 1 << 19;
/// The search for a bound on the wanted keys is skipped unless it could discard this many.
constexpr int64_t rank_min_discarded_keys = 32;
/// The search ends once the keys under the bound exceed the wanted ones by at most one part in this
/// many. A closer bound takes more passes, and leaves fewer keys to sort.
constexpr int64_t rank_surplus_ratio = 8;
/// More columns make the search among their minima slower, and its bound closer.
constexpr int64_t rank_columns_per_wanted_key = 4;
/// Up to this many keys, comparing every pair is quicker than a radix sort.
constexpr int64_t rank_max_pairwise_keys = 128;
constexpr double rank_list_ns = 50;
constexpr double rank_key_ns = 0.2;
constexpr double rank_sorted_key_ns = 6;
/// The first batch of ranked candidates is this many times the limit, and each later batch this
/// many times the one before.
constexpr int64_t suppression_batch_growth = 8;
/// If no more boxes than this can be chosen, sorting the candidates into bands costs more than the
/// comparisons that it saves.
constexpr int64_t suppression_max_unbanded_limit = 512;
constexpr double suppression_chosen_box_ns = 10;

// FFT

/// Beyond this length, a table of twiddles for each pass would take more memory than it is worth.
constexpr int64_t fft_max_simd_length = 1 << 15;
/// The time for one element in one pass. The work around the passes counts as so many more of them.
constexpr double fft_radix_2_ns = 0.1;
constexpr double fft_bluestein_ns = 0.2;
constexpr int fft_overhead_passes = 8;

// LSTM and GRU

/// The time for one weight and one row of the batch. A single row is bound by reading the weights.
constexpr double recurrent_single_row_weight_ns = 0.08;
constexpr double recurrent_batched_weight_ns = 0.03;
/// The time for the activations of one vector of hidden units.
constexpr double recurrent_activation_ns = 25;

}  // namespace tuning
}  // namespace falconet::cpu
