#include "backends/cpu/pool/max_pool_rows.hpp"

#include <algorithm>

#include "backends/cpu/pool/pool_kernels.hpp"

namespace falconet::cpu {
namespace {

class MaxPoolRows final : public RowKernel {
 public:
  MaxPoolRows(const ConvGeometry& g, DType dtype, Epilogue fused, Target target)
      : RowKernel(g, std::move(fused)),
        function_(kernels<PoolKernels>(target.isa).max_row(dtype)),
        row_bytes_(g.output[x_axis] * g.output_channels * static_cast<int64_t>(size_of(dtype))) {
    name = "max pool";
    nanoseconds = tuning::max_pool_rows_element_ns * static_cast<double>(g.output_size());
    scratch_size = epilogue.scratch_size() + row_bytes_;
  }

  void run(const RowBand& band) const override {
    const ConvGeometry& g = geometry;
    MaxRow job{.input_width = g.input[x_axis],
               .output_width = g.output[x_axis],
               .channels = g.output_channels,
               .horizontal = g.window[x_axis],
               .output_params = epilogue.output_params};
    for (int64_t done = 0; done < band.rows.size(); ++done) {
      if ((done + 1) % tuning::max_pool_rows_between_checks == 0 && should_stop()) return;
      const int64_t top =
          (band.rows.begin + done) * g.window[y_axis].stride - g.window[y_axis].before;
      for (int64_t i = 0; i < MaxRow::size; ++i) {
        job.rows[i] = band.input.at(std::clamp<int64_t>(
            top + std::min(i, g.window[y_axis].size - 1), 0, g.input[y_axis] - 1));
      }
      job.output =
          epilogue.map ? band.scratch + epilogue.scratch_size() : band.output + done * row_bytes_;
      function_(job);
      run_epilogue_map(band, done * g.output[x_axis], g.output[x_axis], {0, g.output_channels},
                       job.output);
    }
  }

 private:
  MaxRowFunction function_;
  int64_t row_bytes_;
};

}  // namespace

bool suits_max_pool_rows(const Node& node) {
  const auto* pool = node.as<ops::Pool>();
  if (pool == nullptr || pool->kind != ops::Pooling::max || pool->window.size() != 2) return false;
  const DType dtype = node.inputs[0].dtype();
  // The kernel replaces a tap in the padding by the nearest pixel. That pixel is in the window only
  // if the padding is smaller than the window.
  return (dtype == DType::float32 || is_8_bit(dtype)) &&
         std::ranges::all_of(pool->window, [](const ops::WindowAxis& axis) {
           return axis.size <= MaxRow::size && axis.dilation == 1 &&
                  std::max(axis.before, axis.after) < axis.size;
         });
}

std::unique_ptr<RowKernel> make_max_pool_rows(const ConvGeometry& geometry, DType dtype,
                                              Epilogue epilogue, Target target) {
  return std::make_unique<MaxPoolRows>(geometry, dtype, std::move(epilogue), target);
}

}  // namespace falconet::cpu
