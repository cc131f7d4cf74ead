// The com.microsoft attention operators that ONNX Runtime's BERT optimiser and quantiser write.

#include "formats/onnx/nn/heads.hpp"
#include "formats/onnx/quantised/quantised.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Which keys take part. `mask` holds, for each batch entry, an end, an end and a start, a flag for
/// each key, or one for each query and key.
Value allowed_keys(Value mask, int64_t batch, int64_t keys) {
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Value flags = map(Scalar::less, {scalar_like(mask, 0), mask});
    return mask.rank() == 2 ? unsqueeze(flags, {1, 2}) : unsqueeze(flags, {1});
  }
  if (mask.rank() != 1 || (mask.size() != batch && mask.size() != 2 * batch)) {
    unsupported("a mask of {} isn't supported for a batch of {}", mask.type(), batch);
  }
  const auto bounds = [&](int64_t first) {
    return reshape(slice(mask, 0, {first, batch}), {batch, 1, 1, 1});
  };
  const Value positions = iota(mask.graph(), keys, mask.dtype());
  const Value before_end = map(Scalar::less, {positions, bounds(0)});
  if (mask.size() == batch) return before_end;
  return map(Scalar::bit_and, {before_end, map(Scalar::less_equal, {bounds(batch), positions})});
}

/// The keys and values begin with `past` cached ones.
Value masked_attention(const Site& n, const Values& qkv, int64_t past, Value padding, Value bias) {
  const Value q = widened(qkv[0]);
  const Value k = widened(qkv[1]);
  if (!padding) n.ignore({"mask_filter_value"});
  Value mask = bias ? widened(bias) : bias;
  if (padding) {
    const Value allowed = allowed_keys(padding, q.dim(0), k.dim(1));
    mask = both_masks(mask, mask_from(allowed, n.real("mask_filter_value", -10000), q.dtype()));
  }
  if (n.flag("unidirectional") && q.dim(1) > 1) {
    mask = both_masks(mask, band_mask(q, k, n.graph.integers({past}, {DType::int64, {}}), -1, 0));
  }
  const float scale = n.real("scale", 0) != 0 ? n.real("scale") : usual_scale(q);
  return cast(merge_heads(attend(q, k, widened(qkv[2]), mask, scale)), qkv[0].dtype());
}

/// `project` gives the input's product with some columns of the weights. Three products cost no
/// more than one, and their results need no splitting.
Values projected_attention(const Site& n, Value padding, Value cache, Value bias,
                           const std::function<Value(Range)>& project) {
  if (n.flag("do_rotary") || n.flag("past_present_share_buffer")) {
    unsupported("do_rotary and past_present_share_buffer aren't supported");
  }
  if (!n.flag("do_rotary")) n.ignore({"rotary_embedding_dim"});
  const int64_t columns = n[1].dim(1);
  const Shape widths = n.integers("qkv_hidden_sizes", Shape(3, columns / 3));
  require(
      widths.size() == 3 && checked_add(widths[0], checked_add(widths[1], widths[2])) == columns,
      "the widths {} don't suit the weights {}", widths, n[1].type());
  Values qkv;
  int64_t start = 0;
  for (const int64_t width : widths) {
    qkv.push_back(split_heads(project({start, width}), n.integer("num_heads")));
    start += width;
  }
  for (int i = 1; cache && i < 3; ++i) qkv[i] = after_cache(take(cache, 0, i - 1), qkv[i]);
  const Value y = masked_attention(n, qkv, cache ? cache.dim(3) : 0, padding, bias);
  if (!n.wants(1)) return {y};
  return {y, stack({swap_heads(qkv[1]), swap_heads(qkv[2])}, 0)};
}

/// Those columns of something that has one entry for each, or one in all, or is absent.
Value columns_of(Value x, Range columns) { return x && x.size() > 1 ? slice(x, -1, columns) : x; }

Values float_attention(const Site& n) {
  return projected_attention(n, n[3], n[4], n[5], [&](Range columns) {
    return matmul(n[0], columns_of(n[1], columns), columns_of(n[2], columns));
  });
}

Values quantised_attention(const Site& n) {
  return projected_attention(n, n[5], n[8], {}, [&](Range columns) {
    const auto part = [&](size_t input) { return columns_of(n[input], columns); };
    return scaled_product({n[0], n[3], n[6]}, {part(1), part(4), part(7)}, part(2));
  });
}

Values multi_head_attention(const Site& n) {
  if (!n[1] || !n[2] || n[8] || n[9] || n.wants(3)) {
    unsupported("packed inputs, a shared cache buffer and the qk output aren't supported");
  }
  Values qkv;
  int64_t start = 0;
  for (size_t i = 0; i < 3; ++i) {
    // Keys and values of rank 4 are a cache, whose bias was added when it was made.
    if (i > 0 && n[i].rank() == 4) {
      qkv.push_back(swap_heads(n[i]));
      continue;
    }
    const Value x = n[3] ? n[i] + slice(n[3], 0, {start, n[i].dim(-1)}) : n[i];
    qkv.push_back(after_cache(i > 0 ? n[5 + i] : Value(), split_heads(x, n.integer("num_heads"))));
    start += x.dim(-1);
  }
  return {masked_attention(n, qkv, n[6] ? n[6].dim(2) : 0, n[4], n[5]), swap_heads(qkv[1]),
          swap_heads(qkv[2])};
}

}  // namespace

Rules microsoft_attention_rules() {
  return {
      {"Attention", float_attention},
      {"MultiHeadAttention", multi_head_attention},
      {"QAttention", quantised_attention},
  };
}

}  // namespace falconet::onnx
