// The kernels for LSTM and GRU. All the gates of a block of hidden units are summed together, so
// that the activations follow while the sums are still in the L1 cache.

#include <algorithm>
#include <utility>

#include "backends/cpu/recurrent/recurrent_kernels.hpp"
#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "base/call_context.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

constexpr int lstm_gates = 4;
constexpr int gru_gates = 3;
/// The number of rows whose sums fit in the registers beside a block's weights.
constexpr int recurrent_tile_rows = has_32_registers ? 4 : 2;

/// Computes bias + h * weights for one block, as [rows, gates, lanes]. With two `chains`, each sums
/// half of h, so that a single row doesn't wait on each multiply-add. If this were inlined, the
/// activations' constants would push the sums out of the registers.
template <int gates, int rows, int chains>
HWY_NOINLINE void sum_gates(const float* weights, const float* h, int64_t hidden, int64_t stride,
                            float* results) {
  Floats sums[rows * chains][gates];
  unroll<rows * chains, gates>([&](int i, int64_t g) FALCONET_INLINE {
    sums[i][g] = i < rows ? hn::LoadU(df, weights + g * lanes) : hn::Zero(df);
  });
  const auto add = [&](int64_t k, int chain) FALCONET_INLINE {
    unroll<gates>([&](int g) FALCONET_INLINE {
      const Floats w = hn::LoadU(df, weights + ((k + 1) * gates + g) * lanes);
      unroll<rows>([&](int row) FALCONET_INLINE {
        Floats& sum = sums[chain * rows + row][g];
        sum = hn::MulAdd(splat(h[row * stride + k]), w, sum);
      });
    });
  };
  int64_t k = 0;
  for (; k + chains <= hidden; k += chains) {
    unroll<chains>([&](int chain) FALCONET_INLINE { add(k + chain, chain); });
  }
  for (; k < hidden; ++k) add(k, 0);
  unroll<rows, gates>([&](int64_t row, int g) FALCONET_INLINE {
    Floats sum = sums[row][g];
    if constexpr (chains == 2) sum = hn::Add(sum, sums[rows + row][g]);
    hn::Store(sum, df, results + (row * gates + g) * lanes);
  });
}

/// Returns the new h of `count` units, and updates an LSTM's `c`. `x` is the input's share of their
/// gates, and `u` is the state's share.
template <int gates>
HWY_INLINE Floats activate_gates(const float* x, int64_t hidden, int64_t count, const float* u,
                                 const float* h, float* c, float cell_bound) {
  const auto from_input = [&](int g) HWY_ATTR { return load(df, x + g * hidden, count); };
  const auto from_state = [&](int64_t g) HWY_ATTR { return hn::Load(df, u + g * lanes); };
  const auto gate = [&](int g) HWY_ATTR { return hn::Add(from_input(g), from_state(g)); };
  if constexpr (gates == lstm_gates) {
    const Floats cell = clamped(
        hn::MulAdd(sigmoid(gate(0)), tanh(gate(2)), hn::Mul(sigmoid(gate(1)), hn::Load(df, c))),
        splat(-cell_bound), splat(cell_bound));
    hn::Store(cell, df, c);
    return hn::Mul(sigmoid(gate(3)), tanh(cell));
  } else {
    const Floats z = sigmoid(gate(0));
    const Floats candidate = tanh(hn::MulAdd(sigmoid(gate(1)), from_state(2), from_input(2)));
    return hn::MulAdd(hn::Sub(splat(1), z), candidate, hn::Mul(z, hn::Load(df, h)));
  }
}

/// Copies the units [begin, end) of each row from a dense state to a padded one, or back.
template <bool to_padded>
void copy_state(const float* from, float* to, int64_t rows, int64_t hidden, int64_t stride,
                int64_t begin, int64_t end) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = begin; at < end; at += lanes) {
      if constexpr (to_padded) {
        hn::Store(load(df, from + row * hidden + at, hidden - at), df, to + row * stride + at);
      } else {
        store(hn::Load(df, from + row * stride + at), df, to + row * hidden + at, hidden - at);
      }
    }
  }
}

template <int gates>
void run_recurrent(const RecurrentJob& job) {
  const int64_t hidden = job.hidden;
  const int64_t rows = job.rows;
  const int64_t stride = (hidden + lanes - 1) / lanes * lanes;
  const int64_t begin = job.first_block * lanes;
  const int64_t end = begin + job.blocks * lanes;
  const int64_t state_at = job.first_row * hidden;
  float* h = job.scratch;
  float* next_h = h + rows * stride;
  float* c = next_h + rows * stride;
  copy_state<true>(job.first_h + state_at, h, rows, hidden, stride, 0, hidden);
  if (gates == lstm_gates)
    copy_state<true>(job.first_c + state_at, c, rows, hidden, stride, begin, end);

  int64_t until_check = job.blocks_between_checks;
  for (int64_t time = 0; time < job.time_steps; ++time, std::swap(h, next_h)) {
    const int64_t time_row =
        (job.reverse ? job.time_steps - 1 - time : time) * job.batch + job.first_row;
    const float* projected =
        job.project_state != nullptr ? job.project_state(job.context, h, stride) : nullptr;
    for (int64_t done = 0; done < end - begin; done += lanes) {
      if (until_check-- == 0) {
        if (should_stop()) return;
        until_check = job.blocks_between_checks - 1;
      }
      // The direction alternates, so that the weights that were read last, and are still cached,
      // come first.
      const int64_t unit = time % 2 == 0 ? begin + done : end - lanes - done;
      const int64_t weights_at = unit * (hidden + 1) * gates;
      for (int64_t row = 0; row < rows;) {
        HWY_ALIGN float sums[recurrent_tile_rows * gates * lanes];
        const int64_t count =
            rows - row >= recurrent_tile_rows && projected == nullptr ? recurrent_tile_rows : 1;
        if (projected != nullptr) {
          for (int64_t g = 0; g < gates; ++g) {
            hn::Store(load(df, projected + (row * gates + g) * hidden + unit, hidden - unit), df,
                      sums + g * lanes);
          }
        } else if (count == recurrent_tile_rows) {
          sum_gates<gates, recurrent_tile_rows, 1>(job.weights + weights_at, h + row * stride,
                                                   hidden, stride, sums);
        } else {
          sum_gates<gates, 1, 2>(job.weights + weights_at, h + row * stride, hidden, stride, sums);
        }
        for (int64_t i = 0; i < count; ++i, ++row) {
          const int64_t at = row * stride + unit;
          const Floats result = activate_gates<gates>(
              job.gates + (time_row + row) * gates * hidden + unit, hidden, hidden - unit,
              sums + i * gates * lanes, h + at, c + at, job.cell_bound);
          hn::Store(result, df, next_h + at);
          store(result, df, job.every_h + (time_row + row) * hidden + unit, hidden - unit);
        }
      }
    }
  }
  copy_state<false>(h, job.last_h + state_at, rows, hidden, stride, begin, end);
  if (gates == lstm_gates)
    copy_state<false>(c, job.last_c + state_at, rows, hidden, stride, begin, end);
}

constexpr RecurrentKernels recurrent_kernels{run_recurrent<lstm_gates>, run_recurrent<gru_gates>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const RecurrentKernels& kernels_for<RecurrentKernels, this_isa>() {
  return FALCONET_SIMD_ISA::recurrent_kernels;
}

}  // namespace falconet::cpu
