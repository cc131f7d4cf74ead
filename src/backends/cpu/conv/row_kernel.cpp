#include "backends/cpu/conv/row_kernel.hpp"

#include <algorithm>

namespace falconet::cpu {

RowKernel::RowKernel(const ConvGeometry& geometry, Epilogue epilogue)
    : geometry(geometry),
      epilogue(std::move(epilogue)),
      output_element_bytes_(static_cast<int64_t>(size_of(this->epilogue.output.dtype()))) {}

void RowKernel::run_epilogue_map(const RowBand& band, int64_t first_pixel, int64_t pixels,
                                 IndexRange channels, const std::byte* tile) const {
  if (!epilogue.map) return;
  const int64_t offset = geometry.output_offset(band.image, band.rows.begin);
  // If the tile has every channel, its pixels are one contiguous range of the output.
  const bool whole = channels.size() == geometry.output_channels;
  const int64_t length = channels.size() * (whole ? pixels : 1);
  const auto tile_stride = length * static_cast<int64_t>(size_of(epilogue.output_params.dtype));
  for (int64_t i = 0; i < (whole ? 1 : pixels); ++i) {
    const int64_t at = (first_pixel + i) * geometry.output_channels + channels.begin;
    epilogue.map->run(band.epilogue_inputs, {offset + at, offset + at + length},
                      band.output + at * output_element_bytes_, band.scratch,
                      tile + i * tile_stride);
    if (const auto& sequel = epilogue.sequel) {
      sequel->map.run(band.epilogue_inputs + sequel->inputs_at, {offset + at, offset + at + length},
                      band.sequel_output + (offset + at) * output_element_bytes_, band.scratch,
                      band.output + at * output_element_bytes_);
    }
  }
}

MemoryStreams RowKernel::epilogue_streams(const RowBand& band, int64_t first_pixel,
                                          int64_t pixels) const {
  const int64_t at = first_pixel * geometry.output_channels;
  const int64_t begin = geometry.output_offset(band.image, band.rows.begin) + at;
  const IndexRange range{begin, begin + pixels * geometry.output_channels};
  MemoryStreams streams;
  epilogue.map->add_streams(band.epilogue_inputs, range, band.output + at * output_element_bytes_,
                            streams);
  if (const auto& sequel = epilogue.sequel) {
    sequel->map.add_streams(band.epilogue_inputs + sequel->inputs_at, range,
                            band.sequel_output + begin * output_element_bytes_, streams);
  }
  return streams;
}

void fill_with_zero_point(int32_t zero_point, int64_t element_bytes, std::byte* to, int64_t bytes) {
  if (element_bytes == 2) {
    std::fill_n(reinterpret_cast<int16_t*>(to), bytes / 2, static_cast<int16_t>(zero_point));
  } else {
    std::fill_n(to, bytes, static_cast<std::byte>(zero_point));
  }
}

}  // namespace falconet::cpu
