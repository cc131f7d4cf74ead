#pragma once

// The steps of an export, in order.

#include <array>

#include "formats/onnx/export.hpp"
#include "formats/onnx/export/draft.hpp"

namespace falconet::onnx::writer {

/// An op whose operands and results lie as ONNX wants them. For a convolution or a Pool that is
/// channels first. A Recurrent takes X, W, R, B and the initial state, as LSTM and GRU do.
struct Rearranged final : Op {
  SharedOp op;
  std::vector<Type> results;

  std::string_view name() const override { return op->name(); }
  std::string attributes() const override { return text("rearranged {}", op->attributes()); }
  std::vector<Type> result_types(const Values& /*inputs*/) const override { return results; }
  /// Nothing can evaluate it, so it mustn't be folded.
  bool is_pure() const override { return false; }
};

/// The same function in ops that ONNX has a counterpart for, with as few Transposes as may be.
std::unique_ptr<Graph> arrange(const Graph& graph);

/// The ONNX nodes for an arranged graph, and so for one batch size.
Draft draft_of(const Graph& graph, const Interface& interface);

/// Two sizes show how a number follows the batch, and the third checks it. They are primes that few
/// models have as an extent, so that no Reshape happens to do nothing for just one of them.
constexpr std::array<int64_t, 3> batches{19, 23, 29};

/// In the shapes of a Draft's inputs and outputs: the batch size, and another extent that varies.
constexpr int64_t batch_extent = -1;
constexpr int64_t open_extent = -2;

/// One draft for any batch size, from those for `batches`.
Draft open_batch(std::array<Draft, batches.size()> drafts);

/// The bytes of the ModelProto.
std::string serialise(Draft draft, const Interface& interface);

}  // namespace falconet::onnx::writer
