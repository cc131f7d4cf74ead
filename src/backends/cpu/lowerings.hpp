#pragma once

// The lowering of each op, which the table in cpu.cpp lists. Each is defined in its family's
// folder.
//
// A `refuse_` function says why a node can't run here. A composite that is refused comes back as
// its decomposition, and a primitive goes to the next backend. An op without such a function
// accepts every node, and passes to `lower_to_reference` whatever it has no SIMD kernel for.

#include "backends/cpu/step_builder.hpp"

namespace falconet::cpu {

/// Adds a step that runs the reference backend's scalar kernel.
void lower_to_reference(const Node& node, StepBuilder& builder);

void lower_copy(const Node& node, StepBuilder& builder);
void lower_fft(const Node& node, StepBuilder& builder);
void lower_gather(const Node& node, StepBuilder& builder);
void lower_map(const Node& node, StepBuilder& builder);
void lower_non_max_suppression(const Node& node, StepBuilder& builder);
void lower_non_zero(const Node& node, StepBuilder& builder);
void lower_pool(const Node& node, StepBuilder& builder);
void lower_read_frame(const Node& node, StepBuilder& builder);
void lower_reduce(const Node& node, StepBuilder& builder);
void lower_resize(const Node& node, StepBuilder& builder);
void lower_round_to_8_bits(const Node& node, StepBuilder& builder);
void lower_scatter(const Node& node, StepBuilder& builder);
void lower_top_k(const Node& node, StepBuilder& builder);

/// Serves both Conv and MatMul.
Refusal refuse_contraction(const Node& node, Target target);
void lower_conv(const Node& node, StepBuilder& builder);
/// Lowers a Map together with the pointwise Conv that reads it, if the Map only scales channels, as
/// in a squeeze-and-excite block. Returns whether it did.
bool lower_as_scaled_conv(const Node& map, StepBuilder& builder);
void lower_matmul(const Node& node, StepBuilder& builder);

/// Whether an accepted float32 Conv or MatMul would be faster in a 16-bit precision that the CPU
/// has.
bool is_faster_in(Precision precision, const Node& node);

Refusal refuse_attention(const Node& node, Target target);
void lower_attention(const Node& node, StepBuilder& builder);
Refusal refuse_grid_sample(const Node& node, Target target);
void lower_grid_sample(const Node& node, StepBuilder& builder);
Refusal refuse_normalise(const Node& node, Target target);
void lower_normalise(const Node& node, StepBuilder& builder);
Refusal refuse_recurrent(const Node& node, Target target);
void lower_recurrent(const Node& node, StepBuilder& builder);
Refusal refuse_rotate(const Node& node, Target target);
void lower_rotate(const Node& node, StepBuilder& builder);
Refusal refuse_roi_align(const Node& node, Target target);
void lower_roi_align(const Node& node, StepBuilder& builder);
Refusal refuse_softmax(const Node& node, Target target);
void lower_softmax(const Node& node, StepBuilder& builder);

}  // namespace falconet::cpu
