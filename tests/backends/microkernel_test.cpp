// Holds every row of the table of GEMM microkernels against plain loops, and checks which row is
// chosen for which operands. A new row is tested without any change here.

#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/packing.hpp"
#include "backends/trial.hpp"

namespace falconet::testing {
namespace {

/// A random GEMM in the types of one microkernel. Float operands are small integers, so that every
/// float type sums them exactly in any order.
class RandomGemm {
 public:
  RandomGemm(const cpu::Microkernel& kernel, cpu::Isa isa, uint64_t seed)
      : dice_(seed),
        kernel_(kernel),
        has_integer_sums_(is_integer(kernel.accumulator_type)),
        rows_(dice_.extent(30)),
        segments_(dice_.extent(3)),
        // The longest spans several of the chunks in which int64 accumulators are summed.
        layout_(kernel, isa, segments_, dice_.extent(seed % 4 == 0 ? 600 : 40), dice_.extent(150)),
        depth_(segments_ * layout_.segment_length),
        // Each segment of A is followed by numbers that must not be read as part of the depth.
        segment_stride_(layout_.k_steps_per_segment * layout_.depth_per_k_step + 3),
        weight_type_{is_float(kernel.b_type) ? kernel.b_type : DType::int8},
        depth_is_innermost_(dice_.chance(0.5)) {
    const bool has_int64_sums = kernel.accumulator_type == DType::int64;
    a_ = numbers(kernel.a_type, rows_ * segments_ * segment_stride_, has_int64_sums ? 32767 : 255);
    b_ = numbers(weight_type_.dtype, depth_ * layout_.columns, kernel.name == "i7" ? 64 : 128);
    bias_ = numbers(kernel.accumulator_type, layout_.padded_columns,
                    has_int64_sums ? int64_t{1} << 33 : 5000);
    if (!has_integer_sums_) {
      output_ = {kernel.accumulator_type, -5, 9};
    } else if (has_int64_sums) {
      output_ = {DType::int16, -30000, 30000, 0};
    } else {
      output_ = dice_.pick<cpu::OutputParams>(
          {{DType::int32}, {DType::int8, -100, 127, -3}, {DType::uint8, 0, 250, 120}});
    }
    for (int64_t j = 0; j < layout_.padded_columns; ++j)
      multipliers_.push_back(static_cast<float>(dice_.real(1, 4) / (has_int64_sums ? 1e6 : 3e3)));
  }

  void check() const {
    const Bytes result = multiply();
    for (int64_t i = 0; i < rows_; ++i) {
      for (int64_t j = 0; j < layout_.columns; ++j) {
        ASSERT_EQ(load_real(result.data(), output_.dtype, i * layout_.columns + j), expected(i, j))
            << text("at ({}, {}) of {} x {} x {}", i, j, rows_, layout_.columns, depth_);
      }
    }
  }

 private:
  static int64_t bytes(DType dtype, int64_t count) { return count * size_of(dtype); }

  /// Integers of at most `magnitude` that the type can hold, or -1, 0 and 1 for a float type.
  Bytes numbers(DType dtype, int64_t count, int64_t magnitude) {
    const int64_t low = is_float(dtype) ? -1 : std::max(lowest_of(dtype), -magnitude);
    const int64_t high = is_float(dtype) ? 1 : std::min(highest_of(dtype), magnitude);
    Bytes result = Bytes::allocate(bytes(dtype, count));
    for (int64_t i = 0; i < count; ++i)
      store_real(result.data(), dtype, i, static_cast<double>(dice_.between(low, high)));
    return result;
  }

  cpu::WeightMatrix weights() const {
    return {b_.data(), &weight_type_, depth_is_innermost_ ? 1 : layout_.columns,
            depth_is_innermost_ ? depth_ : 1};
  }

  Bytes multiply() const {
    const int64_t segment_bytes = bytes(kernel_.a_type, segment_stride_);
    std::vector<int64_t> segment_offsets;
    for (int64_t i = 0; i < segments_; ++i) segment_offsets.push_back(i * segment_bytes);
    const std::vector<int32_t> k_offsets = layout_.k_offsets(segment_offsets);
    const std::vector<int32_t> row_offsets = cpu::even_offsets(rows_, segments_ * segment_bytes);
    const Bytes panel = Bytes::allocate(layout_.offset_of(layout_.code.panel_columns));
    std::vector<int32_t> column_sums(layout_.code.panel_columns);
    Bytes result = Bytes::zeros(bytes(output_.dtype, rows_ * layout_.columns));
    for (int64_t index = 0; index < layout_.panels(); ++index) {
      kernel_.pack(layout_, index, weights(), panel.data(), column_sums.data());
      const cpu::IndexRange columns = layout_.columns_of(index);
      layout_.code.multiply({.a = a_.data(),
                             .row_offsets = row_offsets.data(),
                             .k_offsets = k_offsets.data(),
                             .rows = rows_,
                             .k_steps = layout_.k_steps,
                             .k_steps_per_segment = layout_.k_steps_per_segment,
                             .panel = panel.data(),
                             .columns = static_cast<int>(columns.size()),
                             .bias = bias_.data() + bytes(kernel_.accumulator_type, columns.begin),
                             .multipliers = multipliers_.data() + columns.begin,
                             .output_params = output_,
                             .out = result.data() + bytes(output_.dtype, columns.begin),
                             .out_stride = bytes(output_.dtype, layout_.columns)});
    }
    return result;
  }

  double expected(int64_t row, int64_t column) const {
    const cpu::WeightMatrix b = weights();
    double sum = load_real(bias_.data(), kernel_.accumulator_type, column);
    for (int64_t k = 0; k < depth_; ++k) {
      const int64_t segment = row * segments_ + k / layout_.segment_length;
      sum += load_real(a_.data(), kernel_.a_type,
                       segment * segment_stride_ + k % layout_.segment_length) *
             load_real(b.data, weight_type_.dtype, k * b.depth_stride + column * b.column_stride);
    }
    if (output_.dtype == DType::int32) return sum;
    if (has_integer_sums_) {
      const double units = std::nearbyint(static_cast<float>(sum) * multipliers_[column]);
      sum = units + output_.zero_point;
    }
    return std::clamp<double>(sum, output_.low, output_.high);
  }

  Dice dice_;
  const cpu::Microkernel& kernel_;
  bool has_integer_sums_;
  int64_t rows_;
  int64_t segments_;
  cpu::PanelLayout layout_;
  int64_t depth_;
  int64_t segment_stride_;
  ElementType weight_type_;
  bool depth_is_innermost_;
  Bytes a_;
  Bytes b_;
  Bytes bias_;
  std::vector<float> multipliers_;
  cpu::OutputParams output_;
};

TEST(Microkernels, EverySupportedRowMatchesPlainLoops) {
  for (const cpu::Target& target : targets_under_test()) {
    for (const cpu::Microkernel* kernel : cpu::supported_microkernels(target)) {
      for (uint64_t seed = 0; seed < 40; ++seed) {
        SCOPED_TRACE(text("{} on {}, seed {}", kernel->name, target.name(), seed));
        ASSERT_NO_FATAL_FAILURE(RandomGemm(*kernel, target.isa, seed).check());
      }
    }
  }
}

TEST(Microkernels, TheCheapestExactRowIsChosen) {
  const cpu::Target plain;
  const cpu::Target with_dot_products{.dot_products = true};
  const auto chosen = [](const cpu::GemmProblem& problem, cpu::Target target) {
    const cpu::Microkernel* kernel = cpu::choose_microkernel(problem, target);
    return kernel != nullptr ? kernel->name : "none";
  };
  const cpu::GemmProblem usual{.x = DType::uint8,
                               .weights = DType::int8,
                               .result = DType::uint8,
                               .is_result_quantised = true,
                               .sums_fit_int32 = true,
                               .has_one_weight_zero_point = true};
  EXPECT_TRUE(chosen(usual, with_dot_products).starts_with("i8-"));
  EXPECT_EQ(chosen(usual, plain), "i16");

  cpu::GemmProblem problem = usual;
  problem.has_one_weight_zero_point = false;
  EXPECT_EQ(chosen(problem, with_dot_products), "i16");
#if defined(__x86_64__)
  problem = usual;
  problem.gains_from_int8_weights = true;
  EXPECT_EQ(chosen(problem, plain), "i16-i8");
  EXPECT_EQ(chosen(problem, with_dot_products), "i8-vnni");
  problem.has_7_bit_weights = true;
  EXPECT_EQ(chosen(problem, plain), "i7");
  EXPECT_EQ(chosen(problem, with_dot_products), "i8-vnni");
#endif
  problem = usual;
  problem.sums_fit_int32 = false;
  EXPECT_EQ(chosen(problem, with_dot_products), "i16-acc64");
  problem = usual;
  problem.x = DType::int16;
  EXPECT_EQ(chosen(problem, with_dot_products), "i16-acc64");
  problem.has_run_time_zero_point = true;
  EXPECT_EQ(chosen(problem, with_dot_products), "none");

  EXPECT_EQ(chosen({DType::float32, DType::float32, DType::float32}, with_dot_products), "f32");
  problem = {.x = DType::float32, .weights = DType::float32, .is_narrow = true};
  EXPECT_EQ(chosen(problem, plain), "f32-narrow");
  EXPECT_EQ(chosen({DType::float16, DType::float16, DType::float16}, plain), "none");
  EXPECT_EQ(chosen({DType::float64, DType::float64, DType::float64}, plain), "none");
}

}  // namespace
}  // namespace falconet::testing
