#include "passes/weights/tie_embeddings.hpp"

#include <map>

#include "ir/compact_tensor.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// A second copy of a smaller table costs less than the slower lookups in a packed one.
constexpr int64_t min_tied_elements = 1 << 16;

bool is_float_table_lookup(const Node& node) {
  const auto* gather = node.as<ops::Gather>();
  if (gather == nullptr || gather->axis != 0 || gather->batch_axes != 0) return false;
  const Value table = node.inputs[0];
  return table.is_constant() && table.rank() == 2 && table.size() >= min_tied_elements &&
         (table.dtype() == DType::float32 || is_16_bit_float(table.dtype()));
}

/// It is the same for constants that read the same stored numbers in the same order.
Digest identity_of(Value constant) {
  const CompactTensor* form = compact_form_of(constant);
  const bool has_one_part = form != nullptr && form->parts.size() == 1;
  return has_one_part ? form->parts.front().digest() : constant.constant()->digest();
}

bool multiplies_by_rows_of(const Node& node, Value table) {
  const auto* matmul = node.as<ops::MatMul>();
  if (matmul == nullptr) return false;
  const Value weights = node.inputs[1];
  if (!weights.is_constant() || weights.rank() != 2 || weights.dtype() != DType::float32 ||
      weights.size() != table.size() || weights.dim(matmul->transpose_b ? 0 : 1) != table.dim(0)) {
    return false;
  }
  // Folding is lazy, so these give digests and compute nothing.
  Graph scratch(table.graph().evaluator());
  const Value rows = scratch.constant(table.type(), table.constant());
  const auto oriented = [&](Value x) {
    return matmul->transpose_b ? x : ops::transpose(x, {1, 0});
  };
  return identity_of(weights) == identity_of(oriented(ops::widened(rows))) ||
         identity_of(weights) == identity_of(ops::widened(oriented(rows)));
}

/// The table in float32, with a compact form that is marked as tied.
Value tied_table(Value table) {
  table = ops::widened(table);
  const CompactTensor* known = compact_form_of(table);
  CompactTensor form =
      known != nullptr && !known->parts.empty()
          ? *known
          : CompactTensor{.parts = {dense_part({table.constant(), DType::float32}, table.size())}};
  form.is_tied = true;
  return table.graph().constant(table.type(), expanded(std::move(form)));
}

}  // namespace

std::unique_ptr<Graph> tie_embeddings(const Graph& graph, const Uses& uses) {
  std::map<const Node*, Value> tables;
  for (const Node* lookup : uses.live_nodes()) {
    if (!is_float_table_lookup(*lookup)) continue;
    for (const Node* node : uses.live_nodes()) {
      if (multiplies_by_rows_of(*node, lookup->inputs[0]))
        tables[lookup] = tables[node] = lookup->inputs[0];
    }
  }
  if (tables.empty()) return nullptr;

  Rewriter rewriter(graph);
  for (const Node* node : uses.live_nodes()) {
    const auto found = tables.find(node);
    if (found == tables.end()) {
      rewriter.copy(*node);
      continue;
    }
    rewriter.graph().origins = node->origins;
    const Value table = tied_table(rewriter[found->second]);
    Values inputs = rewriter[node->inputs];
    if (const auto* matmul = node->as<ops::MatMul>()) {
      ops::MatMul by_rows = *matmul;
      by_rows.transpose_b = true;
      inputs[1] = table;
      rewriter.set(node->outputs[0], rewriter.graph().apply(by_rows, inputs));
    } else {
      const Value rows = rewriter.graph().add(node->op, {table, inputs[1]}).front();
      rewriter.set(node->outputs[0], ops::cast(rows, node->outputs[0].dtype()));
    }
  }
  return rewriter.finish();
}

}  // namespace falconet::passes
