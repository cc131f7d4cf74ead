#pragma once

// Which nodes keep their weights compact.

#include "backends/cpu/compact/compact_gemm.hpp"

namespace falconet::cpu {

/// How a node runs on its compact weights.
struct CompactChoice {
  CompactMatrix matrix;
  Rounding rounding = Rounding::none;
  /// What a Conv or MatMul reads. If the kernel rounds its activations, this is the input of the
  /// RoundTo8Bits that the graph has for that.
  Value x;
};

/// Returns nothing unless the node is a Conv, MatMul, Recurrent or Gather whose weights should stay
/// compact. The answer doesn't depend on the number of rows, so no shape packs the weights again.
std::optional<CompactChoice> choose_compact(const Node& node, bool fast_math);

/// Whether the node is a Gather of whole rows from a table that has a compact form.
bool looks_up_compact_rows(const Node& node);

// The lowerings of the nodes that those two accept.

void lower_compact_contraction(const Node& node, const CompactChoice& choice, StepBuilder& builder);
void lower_compact_gather(const Node& node, StepBuilder& builder);

}  // namespace falconet::cpu
