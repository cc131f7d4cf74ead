#pragma once

#include "backends/cpu/layer.hpp"

namespace falconet::cpu {

/// Layers of which each but the first reads the one before. They become one step.
class Chain {
 public:
  Chain(Value input, std::unique_ptr<Layer> first);

  Value output() const { return layers_.back()->epilogue.output; }

  /// Whether a layer that reads `output()` had better join the chain than be a step of its own.
  bool gains_from(const Geometry& next, int64_t weight_bytes, const Lowering& lowering) const;

  void append(std::unique_ptr<Layer> layer) { layers_.push_back(std::move(layer)); }

  /// Adds the step. `node` is the first layer's.
  void lower(const Node& node, Lowering& lowering) &&;

 private:
  Value input_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace falconet::cpu
