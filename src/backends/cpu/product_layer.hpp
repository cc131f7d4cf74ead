#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

/// Any convolution, or a matrix product as a pointwise one, on the matrix microkernels.
///
/// Rows that need padding or converting are first staged in scratch memory, a strip at a time. The
/// microkernels then see no edges, and a kernel's width times its channels is one run.
class ProductLayer final : public Layer {
 public:
  /// `depth_is_innermost` is true of a convolution's weights, and of a transposed B.
  ProductLayer(const Geometry& geometry, const Operands& operands, bool depth_is_innermost,
               Epilogue epilogue, const Lowering& lowering);

  const Packer& packer() const { return packer_; }

  /// With the constant weights that were packed when it was made.
  void run(const Band& band) const override { run(band, packed_->data()); }

  /// With weights that `packer()` has packed, at least for the band's parts.
  void run(const Band& band, const std::byte* packed) const;

 private:
  void plan_blocks();
  void plan_offsets();
  int32_t zero_point_of(const Band& band) const;
  void convert(const std::byte* from, std::byte* to, int64_t count, int32_t zero_point) const;
  void stage(const Band& band, Span rows, int32_t zero_point, std::byte* to) const;
  /// False if the call is cancelled.
  bool multiply(const Band& band, const std::byte* packed, Product product,
                int64_t first_pixel) const;

  const OperandKernels& kernels_;
  Packer packer_;
  std::shared_ptr<const Bytes> packed_;
  DType x_type_;
  int32_t zero_point_;
  bool zero_point_at_run_time_;
  /// What the row terms multiply each row's sum by, or 0 if there are none.
  int32_t row_factor_ = 0;
  bool staged_ = true;
  bool fetches_for_epilogue_ = false;
  /// Whether a block is so slow that it checks for cancellation at each panel.
  bool checks_each_panel_ = false;
  /// The bytes of an element, pixel and row of A.
  int64_t element_bytes_;
  int64_t pixel_bytes_;
  int64_t row_bytes_ = 0;
  /// The output rows staged at once, and the pixels that each panel is applied to at once.
  int64_t strip_rows_ = 1;
  int64_t block_pixels_ = 1;
  /// The panels whose results the epilogue takes at once.
  int64_t block_panels_ = 1;
  std::vector<int32_t> row_offsets_;
  std::vector<int32_t> step_offsets_;
  size_t tile_at_ = 0;
  size_t terms_at_ = 0;
  size_t bias_at_ = 0;
  size_t stage_at_ = 0;
};

}  // namespace falconet::cpu
