#pragma once

#include "backends/compact_matrix.hpp"
#include "backends/cpu/compact/compact_layout.hpp"
#include "backends/cpu/step_builder.hpp"

namespace falconet::cpu {

/// Whether a CompactLayout can hold the matrix. Its blocks have to be whole units.
bool can_pack(const CompactMatrix& matrix);

/// A CompactMatrix in the layout that compact_layout.hpp describes. The packed bytes depend on
/// nothing else, so every step that uses the matrix shares them.
class PackedMatrix {
 public:
  /// Packs the matrix, or finds it in the weight cache.
  PackedMatrix(const CompactMatrix& matrix, const StepBuilder& builder);

  const CompactLayout layout;

  const std::byte* panel(int64_t index) const {
    return packed_->data() + index * layout.panel_bytes;
  }
  size_t byte_size() const { return packed_->size(); }

  /// Writes the `depth` weights of one output channel.
  void read_channel(int64_t channel, float* weights) const;

 private:
  std::shared_ptr<const Bytes> packed_;
};

}  // namespace falconet::cpu
