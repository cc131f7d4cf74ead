// Resize, as one pass over the tensor for each axis.

#include "ops/linear/resize.hpp"

#include <algorithm>

#include "backends/reference/kernels.hpp"
#include "backends/reference/numbers.hpp"
#include "base/sizes.hpp"

namespace falconet::reference {
namespace {

/// The resampling of one axis of an array seen as [outer, extent, inner].
struct ResizePass {
  ops::ResizeAxis table;
  int64_t outer;
  int64_t extent;
  int64_t inner;

  int64_t result_size() const { return outer * table.extent() * inner; }

  /// Copies the one source of each output position, for a table without weights.
  void pick(const std::byte* source, std::byte* target, int64_t element_bytes) const {
    const int64_t row_bytes = inner * element_bytes;
    Pacer pacer;
    for (int64_t i = 0; i < outer; ++i) {
      for (const int32_t row : table.sources) {
        target = pacer.copy_n(source + (i * extent + row) * row_bytes, row_bytes, target);
      }
    }
  }

  /// Computes the weighted sum of each output position's taps.
  template <class T>
  void blend(const T* source, T* target) const {
    Pacer pacer;
    pacer.fill_n(target, result_size(), T{0});
    for (int64_t i = 0; i < outer; ++i) {
      for (size_t first = 0; first < table.sources.size(); first += table.taps, target += inner) {
        for (size_t tap = first; tap < first + table.taps; ++tap) {
          const T* row = source + (i * extent + table.sources[tap]) * inner;
          pacer.for_each(inner, [&](int64_t j) { target[j] += row[j] * table.weights[tap]; });
        }
      }
    }
  }
};

/// The kernel for when no axis has weights, which suits any type. The passes alternate between two
/// buffers of `buffer_elements` in scratch memory.
PreparedKernel pick_only(const std::vector<ResizePass>& passes, const Type& x,
                         int64_t buffer_elements) {
  const auto element_bytes = static_cast<int64_t>(size_of(x.dtype));
  return {[=](const Buffers& buffers) {
            if (passes.empty()) {
              Pacer().copy_n(buffers.inputs[0], x.size() * element_bytes, buffers.outputs[0]);
            }
            const std::byte* source = buffers.inputs[0];
            for (size_t i = 0; i < passes.size(); ++i) {
              std::byte* half = buffers.scratch + i % 2 * buffer_elements * element_bytes;
              std::byte* target = i + 1 == passes.size() ? buffers.outputs[0] : half;
              passes[i].pick(source, target, element_bytes);
              source = target;
            }
          },
          static_cast<uint64_t>(2 * buffer_elements * element_bytes)};
}

/// The kernel for when some axis has weights. It converts the input to T, and converts back after
/// the last pass.
template <class T>
PreparedKernel weighted(const std::vector<ResizePass>& passes, const Type& x,
                        int64_t buffer_elements) {
  return {[=](const Buffers& buffers) {
            T* source = reinterpret_cast<T*>(buffers.scratch);
            T* target = source + buffer_elements;
            Pacer pacer;
            pacer.for_each(x.size(),
                           [&](int64_t i) { source[i] = load<T>(buffers.inputs[0], x.dtype, i); });
            for (const ResizePass& pass : passes) {
              if (pass.table.weights.empty()) {
                pass.pick(reinterpret_cast<std::byte*>(source),
                          reinterpret_cast<std::byte*>(target), sizeof(T));
              } else {
                pass.blend(source, target);
              }
              std::swap(source, target);
            }
            pacer.for_each(passes.back().result_size(), [&](int64_t i) {
              const T number = is_float(x.dtype) ? source[i] : std::rint(source[i]);
              store(buffers.outputs[0], x.dtype, i, number);
            });
          },
          bytes_for<T>(2 * buffer_elements)};
}

}  // namespace

PreparedKernel resize(const Node& node) {
  const Type& x = node.inputs[0].type();
  Shape shape = x.shape;
  std::vector<ResizePass> passes;
  int64_t buffer_elements = x.size();
  bool has_weights = false;
  for (const ops::ResizeAxis& table : node.as<ops::Resize>()->axes) {
    passes.push_back({table, element_count(shape, 0, table.axis), shape[table.axis],
                      element_count(shape, table.axis + 1, x.rank())});
    shape[table.axis] = table.extent();
    buffer_elements = std::max(buffer_elements, element_count(shape));
    has_weights = has_weights || !table.weights.empty();
  }
  PreparedKernel kernel = !has_weights                ? pick_only(passes, x, buffer_elements)
                          : x.dtype == DType::float64 ? weighted<double>(passes, x, buffer_elements)
                                                      : weighted<float>(passes, x, buffer_elements);
  for (const ResizePass& pass : passes) {
    kernel.table_bytes += sizeof(ResizePass) + heap_bytes(pass.table.sources, pass.table.weights);
  }
  return kernel;
}

}  // namespace falconet::reference
