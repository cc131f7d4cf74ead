#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// Runs any convolution on the GEMM microkernels. A MatMul runs as a pointwise (1 x 1) convolution.
/// Each output pixel is a row of A, and each panel of B is one channel block.
///
/// Input that needs padding or a change of type is first copied into a staging buffer in scratch
/// memory, a strip of rows at a time. The microkernels then need no checks for the image's edges.
class GemmConv final : public RowKernel {
 public:
  /// `depth_is_innermost` is true of a convolution's weights, and of a transposed B.
  GemmConv(const ConvGeometry& geometry, const ContractionOperands& operands,
           bool depth_is_innermost, Epilogue epilogue, const StepBuilder& builder);

  const WeightPacker& packer() const { return packer_; }

  /// Whether the epilogue moves far more memory than B takes. It is then quickest on whole rows.
  bool streams_epilogue() const { return streams_epilogue_; }

  /// Runs with the constant weights that the constructor packed.
  void run(const RowBand& band) const override { run(band, packed_->data()); }

  /// Runs with weights that `packer()` has packed, at least for the band's channel blocks.
  void run(const RowBand& band, const std::byte* packed) const;

 private:
  /// The part of the GEMM that one block of pixels does before the next.
  struct Block {
    int64_t first_pixel;
    /// Numbered across all the groups.
    IndexRange panels;
    int64_t first_channel;
    IndexRange k_steps;
  };

  void choose_block_sizes();
  void make_offset_tables();
  int32_t zero_point_of(const RowBand& band) const;
  /// Copies `count` elements of x, and converts them to the microkernel's type for A.
  void convert(const std::byte* from, std::byte* to, int64_t count, int32_t zero_point) const;
  /// Copies whole pixels of x times ContractionOperands::channel_factors, in A's type.
  void stage_scaled(const RowBand& band, const std::byte* from, int64_t pixels,
                    std::byte* to) const;
  /// Copies the input that some output `rows` read into the staging buffer, with its padding.
  void stage_strip(const RowBand& band, IndexRange rows, int32_t zero_point, std::byte* to) const;
  /// Multiplies one block of pixels, which starts `first_pixel` into the band, by each of the
  /// band's panels. Returns false if the call is cancelled.
  bool multiply(const RowBand& band, const std::byte* packed, GemmArgs gemm,
                int64_t first_pixel) const;
  /// `gemm.out` is where the block's first channel goes. The row terms stay in `gemm` for the next
  /// call.
  bool multiply_panels(const RowBand& band, const std::byte* packed, GemmArgs& gemm,
                       const Block& block) const;
  /// The bias of some columns, corrected for a zero point that comes at run time.
  const int32_t* bias_for_zero_point(const RowBand& band, const ColumnData& data,
                                     IndexRange columns) const;

  const GemmInputKernels& input_kernels_;
  WeightPacker packer_;
  std::shared_ptr<const Bytes> packed_;
  DType x_type_;
  int32_t zero_point_;
  bool zero_point_at_run_time_;
  bool scales_channels_;
  /// What the sum of each row of A is multiplied by to make its row term, or 0 if there are no row
  /// terms.
  int32_t row_term_factor_ = 0;
  /// Whether A is read from the staging buffer, rather than from x itself.
  bool staged_ = true;
  bool streams_epilogue_ = false;
  /// Whether a block is so slow that it checks for cancellation at each panel.
  bool checks_each_panel_ = false;
  /// The bytes in one element, one pixel and one image row of A.
  int64_t element_bytes_;
  int64_t pixel_bytes_;
  int64_t row_bytes_ = 0;
  /// The output rows that are staged at once, and the pixels in one call of the microkernel.
  int64_t strip_rows_ = 1;
  int64_t block_pixels_ = 1;
  /// The panels whose results go through the epilogue's Map together.
  int64_t block_panels_ = 1;
  /// The k-steps in one call of the microkernel.
  int64_t block_k_steps_ = 1;
  std::vector<int32_t> row_offsets_;
  std::vector<int32_t> k_offsets_;
  /// Offsets in the scratch memory.
  uint64_t tile_at_ = 0;
  uint64_t terms_at_ = 0;
  uint64_t bias_at_ = 0;
  uint64_t stage_at_ = 0;
};

}  // namespace falconet::cpu
