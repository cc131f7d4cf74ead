// Distances between rows, for RBF kernels and for the CDist that skl2onnx can write.

#include "formats/onnx/ml/distances.hpp"

#include <algorithm>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {

using namespace ops;

// A GEMM could give |a|^2 - 2ab + |b|^2, but that loses precision to cancellation for features far
// from zero. So the differences are computed directly, for a chunk of b's rows at a time in order
// to bound their memory.
Value squared_distances(Value a, Value b) {
  constexpr int64_t elements_at_a_time = 1 << 18;
  constexpr int64_t max_chunks = 256;
  require(a.rank() == 2 && b.rank() == 2 && a.dim(1) == b.dim(1),
          "{} and {} must be matrices of one width", a.type(), b.type());
  const int64_t chunk = std::max<int64_t>({elements_at_a_time / std::max<int64_t>(a.size(), 1),
                                           ceil_div(b.dim(0), max_chunks), int64_t{1}});
  Values parts;
  for (int64_t first = 0; first < b.dim(0) || parts.empty(); first += chunk) {
    const Value differences =
        unsqueeze(a, {1}) - slice(b, 0, {first, std::min<SymInt>(chunk, b.dim(0) - first)});
    parts.push_back(reduce(Reduction::sum, differences * differences, {2}, false));
  }
  return concat(parts, 1);
}

OperatorTable microsoft_distance_operators() {
  return {{"CDist", [](const LayerContext& layer) {
             const bool root =
                 layer.choice<bool>("metric", {{"sqeuclidean", false}, {"euclidean", true}});
             const Value squares = squared_distances(layer.input(0), layer.input(1));
             return root ? map(Scalar::sqrt, {squares}) : squares;
           }}};
}

}  // namespace falconet::onnx
