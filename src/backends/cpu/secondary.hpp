#pragma once

// The lowerings of ops other than Map and the contractions.

#include "backends/cpu/lowering.hpp"

namespace falconet::cpu {

/// Shares reference's kernel, for ops where plain loops are all there is to do. The primitives
/// below do the same with types and forms that have no vector kernel, so they refuse nothing.
void lower_scalar(const Node& node, Lowering& lowering);

void lower_copy(const Node& node, Lowering& lowering);
void lower_fft(const Node& node, Lowering& lowering);
void lower_gather(const Node& node, Lowering& lowering);
void lower_pool(const Node& node, Lowering& lowering);
void lower_reduce(const Node& node, Lowering& lowering);
void lower_resize(const Node& node, Lowering& lowering);

/// A composite that is refused comes back as its pieces.
Refusal refuse_normalise(const Node& node);
void lower_normalise(const Node& node, Lowering& lowering);
Refusal refuse_recurrent(const Node& node);
void lower_recurrent(const Node& node, Lowering& lowering);
Refusal refuse_softmax(const Node& node);
void lower_softmax(const Node& node, Lowering& lowering);

}  // namespace falconet::cpu
