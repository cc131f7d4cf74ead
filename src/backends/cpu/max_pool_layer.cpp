#include "backends/cpu/max_pool_layer.hpp"

#include <algorithm>

#include "backends/cpu/reduction_kernels.hpp"

namespace falconet::cpu {
namespace {

constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;

class MaxPoolLayer final : public Layer {
 public:
  MaxPoolLayer(const Geometry& g, DType dtype, Epilogue fused, Target target)
      : Layer(g, std::move(fused)),
        function_(kernels<PoolKernels>(target.isa).max_row(dtype)),
        row_bytes_(g.output[x] * g.output_channels * static_cast<int64_t>(size_of(dtype))) {
    name = "max pool";
    nanoseconds = 0.1 * static_cast<double>(g.output_size());
    scratch_size = epilogue.scratch_size() + row_bytes_;
  }

  void run(const Band& band) const override {
    const Geometry& g = geometry;
    MaxRow job{.input_width = g.input[x],
               .output_width = g.output[x],
               .channels = g.output_channels,
               .horizontal = g.window[x],
               .finish = epilogue.finish};
    for (int64_t done = 0; done < band.rows.size(); ++done) {
      if (done % 16 == 15 && should_stop()) return;
      const int64_t top = (band.rows.begin + done) * g.window[y].stride - g.window[y].before;
      for (int64_t i = 0; i < MaxRow::size; ++i) {
        job.rows[i] = band.input.at(
            std::clamp<int64_t>(top + std::min(i, g.window[y].size - 1), 0, g.input[y] - 1));
      }
      job.output =
          epilogue.rest ? band.scratch + epilogue.scratch_size() : band.output + done * row_bytes_;
      function_(job);
      finish_tile(band, done * g.output[x], g.output[x], {0, g.output_channels}, job.output);
    }
  }

 private:
  MaxRowFunction function_;
  int64_t row_bytes_;
};

}  // namespace

bool suits_max_pool_layer(const Node& node) {
  const auto* pool = node.as<ops::Pool>();
  if (pool == nullptr || pool->kind != ops::Pooling::max || pool->window.size() != 2) return false;
  const DType dtype = node.inputs[0].dtype();
  // With less padding than its size, a window holds the pixel nearest to each of its taps.
  return (dtype == DType::float32 || is_8_bit(dtype)) &&
         std::ranges::all_of(pool->window, [](const ops::WindowAxis& axis) {
           return axis.size <= MaxRow::size && axis.dilation == 1 &&
                  std::max(axis.before, axis.after) < axis.size;
         });
}

std::unique_ptr<Layer> make_max_pool_layer(const Geometry& geometry, DType dtype, Epilogue epilogue,
                                           Target target) {
  return std::make_unique<MaxPoolLayer>(geometry, dtype, std::move(epilogue), target);
}

}  // namespace falconet::cpu
