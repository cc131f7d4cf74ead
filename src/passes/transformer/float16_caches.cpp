// Rules that keep float16 keys and values in float16, so that a cache is never widened whole.

#include <algorithm>

#include "ops/linear/attention.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/widen_cache.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

/// A float32 value that is a float16 one, widened and then only moved about.
struct Widened {
  Value source;
  /// Whether a WidenCache widened it, rather than a plain cast.
  bool is_cache = false;
  /// From the last to the first.
  std::vector<const Node*> moves;

  /// The value in float16, given the new graph's value for `source`.
  Value narrow(Value x) const {
    for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
      const Type type(DType::float16, (*move)->outputs[0].shape());
      if (const auto* copy = (*move)->as<ops::Copy>()) {
        x = ops::copy({x}, type, copy->regions);
      } else {
        x = (*move)->op->is_view() ? ops::view(x, type) : x.graph().add((*move)->op, {x})[0];
      }
    }
    return x;
  }
};

std::optional<Widened> trace_widening(Value x) {
  constexpr size_t max_moves = 12;
  Widened found;
  for (; x.dtype() == DType::float32 && x.producer() && found.moves.size() <= max_moves;
       x = input_of(x)) {
    const Node& node = *x.producer();
    if (node.inputs.size() != 1) return {};
    found.is_cache = node.as<ops::WidenCache>() != nullptr;
    if (found.is_cache || operation_of(x).op == ops::Scalar::cast) {
      found.source = node.inputs[0];
      if (found.source.type() != Type(DType::float16, x.shape())) return {};
      return found;
    }
    if (!is_plain_view(node) && !node.as<ops::Transpose>() && !node.as<ops::Slice>() &&
        !node.as<ops::Copy>()) {
      return {};
    }
    found.moves.push_back(&node);
  }
  return {};
}

}  // namespace

/// Pattern: `update(WidenCache(cache), rows)`, where the update is a Concat, a RaggedConcat or a
/// Scatter that replaces rows. It becomes `WidenCache(update(cache, float16(rows)))`.
///
/// It rounds the rows, which WidenCache allows.
Match update_float16_cache(const Node& node, const Uses& /*uses*/) {
  const auto* scatter = node.as<ops::Scatter>();
  if (!node.as<ops::Concat>() && !node.as<ops::RaggedConcat>() &&
      !(scatter && scatter->combine == ops::Combine::replace)) {
    return {};
  }
  const auto cache = trace_widening(node.inputs[0]);
  if (!cache || !cache->is_cache) return {};
  Values operands = node.inputs;
  operands[0] = cache->source;
  return Replacement{operands, [cache, update = node.op](Values in) {
                       in[0] = cache->narrow(in[0]);
                       for (Value& rows : in) {
                         if (rows.dtype() == DType::float32) rows = ops::cast(rows, DType::float16);
                       }
                       Graph& graph = in[0].graph();
                       return graph.apply(ops::WidenCache(), graph.add(update, in));
                     }};
}

/// Pattern: `float16(moves(WidenCache(x)))`, where the moves only rearrange elements. It becomes
/// `moves(x)`. It is always valid, since widening is exact.
Match cancel_widened_cache(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  if (result.dtype() != DType::float16 || node.inputs.size() != 1 ||
      operation_of(result).op != ops::Scalar::cast || node.inputs[0].shape() != result.shape()) {
    return {};
  }
  const auto cache = trace_widening(node.inputs[0]);
  if (!cache || !cache->is_cache) return {};
  return Replacement{{cache->source}, [cache](const Values& in) { return cache->narrow(in[0]); }};
}

/// Pattern: `Attention(q, moves(float32(k)), moves(float32(v)))` of float16 k and v. It becomes
/// `Attention(q, moves(k), moves(v))`. It is always valid, since the op widens them itself.
Match attend_to_float16(const Node& node, const Uses& /*uses*/) {
  if (!node.as<ops::Attention>()) return {};
  const auto keys = trace_widening(node.inputs[1]);
  const auto values = keys ? trace_widening(node.inputs[2]) : std::nullopt;
  if (!values) return {};
  Values operands = node.inputs;
  operands[1] = keys->source;
  operands[2] = values->source;
  return Replacement{operands, [keys, values, op = node.op](Values in) {
                       in[1] = keys->narrow(in[1]);
                       in[2] = values->narrow(in[2]);
                       return in[0].graph().add(op, in).front();
                     }};
}

}  // namespace falconet::passes
