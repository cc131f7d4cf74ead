#include "ops/linear/resize.hpp"

#include <algorithm>

#include "backends/reference/numbers.hpp"
#include "backends/reference/routines.hpp"

namespace falconet::reference {
namespace {

/// The resampling of one axis of an array seen as [outer, extent, inner].
struct Pass {
  ops::ResizeAxis table;
  int64_t outer;
  int64_t extent;
  int64_t inner;

  int64_t result_size() const { return outer * table.extent() * inner; }

  void pick(const std::byte* source, std::byte* target, int64_t element_bytes) const {
    const int64_t row_bytes = inner * element_bytes;
    Pacer pacer;
    for (int64_t i = 0; i < outer; ++i) {
      for (const int32_t row : table.sources) {
        target = pacer.copy_n(source + (i * extent + row) * row_bytes, row_bytes, target);
      }
    }
  }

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

/// Each pass reads one half of the scratch memory, of `room` elements, and writes the other.
Routine pick_only(const std::vector<Pass>& passes, const Type& x, int64_t room) {
  const auto element_bytes = static_cast<int64_t>(size_of(x.dtype));
  return {[=](const Buffers& buffers) {
            if (passes.empty()) {
              Pacer().copy_n(buffers.inputs[0], x.size() * element_bytes, buffers.outputs[0]);
            }
            const std::byte* source = buffers.inputs[0];
            for (size_t i = 0; i < passes.size(); ++i) {
              std::byte* half = buffers.scratch + i % 2 * room * element_bytes;
              std::byte* target = i + 1 == passes.size() ? buffers.outputs[0] : half;
              passes[i].pick(source, target, element_bytes);
              source = target;
            }
          },
          static_cast<size_t>(2 * room * element_bytes)};
}

template <class T>
Routine weighted(const std::vector<Pass>& passes, const Type& x, int64_t room) {
  return {[=](const Buffers& buffers) {
            T* source = reinterpret_cast<T*>(buffers.scratch);
            T* target = source + room;
            Pacer pacer;
            pacer.for_each(x.size(),
                           [&](int64_t i) { source[i] = load<T>(buffers.inputs[0], x.dtype, i); });
            for (const Pass& pass : passes) {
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
          2 * room * sizeof(T)};
}

}  // namespace

Routine resize(const Node& node) {
  const Type& x = node.inputs[0].type();
  Shape shape = x.shape;
  std::vector<Pass> passes;
  int64_t room = x.size();
  bool has_weights = false;
  for (const ops::ResizeAxis& table : node.as<ops::Resize>()->axes) {
    passes.push_back({table, element_count(shape, 0, table.axis), shape[table.axis],
                      element_count(shape, table.axis + 1, x.rank())});
    shape[table.axis] = table.extent();
    room = std::max(room, element_count(shape));
    has_weights = has_weights || !table.weights.empty();
  }
  Routine routine = !has_weights                ? pick_only(passes, x, room)
                    : x.dtype == DType::float64 ? weighted<double>(passes, x, room)
                                                : weighted<float>(passes, x, room);
  for (const Pass& pass : passes) {
    routine.table_bytes += sizeof(Pass) + heap_bytes(pass.table.sources, pass.table.weights);
  }
  return routine;
}

}  // namespace falconet::reference
