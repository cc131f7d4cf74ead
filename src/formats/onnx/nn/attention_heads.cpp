#include "formats/onnx/nn/attention_heads.hpp"

#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {

using namespace ops;

Value split_heads(Value x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0, "{} doesn't split into {} heads",
          x.type(), heads);
  return reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

Value merge_heads(Value x) { return reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

Value swap_heads(Value x) { return transpose(x, {0, 2, 1, 3}); }

Value append_to_cache(Value cache, Value fresh) {
  return cache ? concat({cache, swap_heads(fresh)}, 2) : swap_heads(fresh);
}

Value rotate_pairs(Value x, Value cosine, Value sine, bool interleaved) {
  const SymInt pairs = cosine.dim(-1);
  const int64_t width = 2 * pairs;
  require(width <= x.dim(3), "{} pairs can't be rotated within heads of {}", pairs, x.dim(3));
  const Value a = slice(x, 3, {0, pairs, interleaved ? 2 : 1});
  const Value b = slice(x, 3, interleaved ? Range{1, pairs, 2} : Range{pairs, pairs});
  const Values parts{cosine * a - sine * b, sine * a + cosine * b};
  const Value turned = interleaved ? stack(parts, 4) : concat(parts, 3);
  return concat({reshape(turned, {x.dim(0), x.dim(1), x.dim(2), width}),
                 slice(x, 3, {width, x.dim(3) - width})},
                3);
}

Value mask_from(Value allowed, double penalty, DType dtype) {
  Graph& graph = allowed.graph();
  return ops::select(allowed, graph.scalar(0, dtype), graph.scalar(penalty, dtype));
}

Value band_mask(Value q, SymInt keys, Value offset, int64_t left, int64_t right) {
  Graph& graph = q.graph();
  const Value own = iota(graph, q.dim(1), DType::int64, 2, 4) + offset;
  const Value ahead = iota(graph, keys, DType::int64, 3, 4) - own;
  const Value bounded = clamp(ahead, left < 0 ? -HUGE_VAL : -static_cast<double>(left),
                              right < 0 ? HUGE_VAL : static_cast<double>(right));
  return mask_from(map(Scalar::equal, {ahead, bounded}), -HUGE_VAL, q.dtype());
}

Value add_masks(Value a, Value b) {
  if (a && b) return a + b;
  return a ? a : b;
}

Value as_rank_4(Value mask) {
  require(mask.rank() <= 4, "the mask {} has more than 4 axes", mask.type());
  SymShape shape = mask.shape();
  shape.insert(shape.begin(), 4 - mask.rank(), 1);
  return reshape(mask, shape);
}

Value attend(Value q, Value k, Value v, Value mask, float scale, const KeyLimits& limits) {
  Attention op;
  op.scale = scale;
  op.heads_first = true;
  op.causal = limits.causal;
  const auto flat = [](Value x) { return x ? reshape(x, {x.size()}) : x; };
  return q.graph().apply(
      op, {q, k, v, mask ? as_rank_4(mask) : mask, {}, flat(limits.lengths), flat(limits.offsets)});
}

float default_attention_scale(Value q) { return 1 / std::sqrt(static_cast<float>(q.dim(-1))); }

}  // namespace falconet::onnx
