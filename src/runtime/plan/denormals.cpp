#include "runtime/plan/denormals.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/plugin_layer.hpp"
#include "ops/reduction/normalisation.hpp"
#include "passes/match.hpp"

namespace falconet {
namespace {

/// float16's denormals are normal numbers in the float32 arithmetic that it gets.
bool can_be_flushed(DType dtype) { return is_float(dtype) && dtype != DType::float16; }

bool is_denormal(double number, DType dtype) {
  return can_be_flushed(dtype) && number != 0 &&
         std::abs(number) < (dtype == DType::float64 ? std::numeric_limits<double>::min()
                                                     : std::numeric_limits<float>::min());
}

/// Whether any float whose bits are a `Word` is denormal. With `only`, all others must be zero.
/// It reads the bits, so it neither depends on the thread's mode nor needs aligned elements.
template <class Word>
bool has_denormals(const Bytes& bytes, int fraction_bits, bool only) {
  bool found = false;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    const auto magnitude = static_cast<Word>(word << 1) >> 1;
    const bool is_normal = (magnitude >> fraction_bits) != 0;
    if (only && is_normal) return false;
    found |= magnitude != 0 && !is_normal;
  }
  return found;
}

bool has_denormals(const Bytes& bytes, DType dtype, bool only) {
  if (dtype == DType::float64) return has_denormals<uint64_t>(bytes, 52, only);
  if (dtype == DType::bfloat16) return has_denormals<uint16_t>(bytes, 7, only);
  return has_denormals<uint32_t>(bytes, 23, only);
}

bool has_denormal_attribute(const Node& node) {
  if (const auto* normalise = node.as<ops::Normalise>()) {
    return is_denormal(normalise->epsilon, DType::float32);
  }
  const auto* map = node.as<ops::Map>();
  return map && std::ranges::any_of(map->expression, [](const ops::Instruction& it) {
           return it.op == ops::Scalar::literal && is_denormal(it.real, it.dtype);
         });
}

}  // namespace

DenormalUsers::DenormalUsers(const Uses& uses, WeightCache& weights) {
  for (const Node* node : uses.live_nodes()) {
    const auto* layer = node->as<ops::PluginLayer>();
    const bool sums_products =
        passes::is_contraction(layer ? layer->root() : *node) || node->as<ops::Recurrent>();
    const bool has_weights = sums_products || node->as<ops::Gather>();
    const auto brings_denormals = [&](Value input) {
      if (!input || !can_be_flushed(input.dtype())) return false;
      if (!input.is_constant()) return !sums_products && nodes.contains(input.producer());
      // Weights that constant folding has yet to compute are left for packing to compute once.
      if (has_weights) {
        return weights.test_stored_bytes(
            *input.constant(), Digest().mix("denormals").mix(static_cast<uint64_t>(input.dtype())),
            [&](const Bytes& bytes) { return has_denormals(bytes, input.dtype(), true); });
      }
      return has_denormals(*constants.emplace_back(weights.bytes_of(*input.constant())),
                           input.dtype(), false);
    };
    if (has_denormal_attribute(*node) || std::ranges::any_of(node->inputs, brings_denormals)) {
      nodes.insert(node);
    }
  }
}

}  // namespace falconet
