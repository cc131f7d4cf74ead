// Distances between rows, for RBF kernels and for the CDist that skl2onnx can write.

#include "formats/onnx/ml/distances.hpp"

#include <algorithm>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {

using namespace ops;

// A GEMM could give |a|^2 - 2ab + |b|^2, but that cancels for features that lie far from zero. So
// the differences are taken, for a share of b at a time in order to bound their memory.
Value squared_distances(Value a, Value b) {
  constexpr int64_t elements_at_a_time = 1 << 18;
  constexpr int64_t most_shares = 256;
  require(a.rank() == 2 && b.rank() == 2 && a.dim(1) == b.dim(1),
          "{} and {} must be matrices of one width", a.type(), b.type());
  const int64_t share = std::max({elements_at_a_time / std::max<int64_t>(a.size(), 1),
                                  ceil_div(b.dim(0), most_shares), int64_t{1}});
  Values parts;
  for (int64_t first = 0; first < b.dim(0) || parts.empty(); first += share) {
    const Value differences =
        unsqueeze(a, {1}) - slice(b, 0, {first, std::min(share, b.dim(0) - first)});
    parts.push_back(reduce(Reduction::sum, differences * differences, {2}, false));
  }
  return concat(parts, 1);
}

Rules microsoft_distance_rules() {
  return {{"CDist", [](const Site& n) {
             const bool root =
                 n.choice<bool>("metric", {{"sqeuclidean", false}, {"euclidean", true}});
             const Value squares = squared_distances(n[0], n[1]);
             return root ? map(Scalar::sqrt, {squares}) : squares;
           }}};
}

}  // namespace falconet::onnx
