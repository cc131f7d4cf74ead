#include "backends/cpu/layer.hpp"

#include <algorithm>

#include "platform/cpu.hpp"

namespace falconet::cpu {

Layer::Layer(const Geometry& geometry, Epilogue epilogue)
    : geometry(geometry),
      epilogue(std::move(epilogue)),
      output_element_bytes_(static_cast<int64_t>(size_of(this->epilogue.output.dtype()))) {}

void Layer::finish_tile(const Band& band, int64_t first_pixel, int64_t pixels, Span channels,
                        const std::byte* tile) const {
  if (!epilogue.rest) return;
  const int64_t offset = geometry.output_offset(band.image, band.rows.begin);
  // With all their channels, the pixels are one range.
  const bool whole = channels.size() == geometry.output_channels;
  const int64_t length = channels.size() * (whole ? pixels : 1);
  const auto tile_stride = length * static_cast<int64_t>(size_of(epilogue.finish.dtype));
  for (int64_t i = 0; i < (whole ? 1 : pixels); ++i) {
    const int64_t at = (first_pixel + i) * geometry.output_channels + channels.begin;
    epilogue.rest->run(band.extras, {offset + at, offset + at + length},
                       band.output + at * output_element_bytes_, band.scratch,
                       tile + i * tile_stride);
  }
}

void Layer::fetch_for_tile(const Band& band, int64_t first_pixel, Span elements) const {
  const int64_t at = first_pixel * geometry.output_channels + elements.begin;
  const int64_t begin = geometry.output_offset(band.image, band.rows.begin) + at;
  epilogue.rest->fetch(band.extras, {begin, begin + elements.size()},
                       band.output + at * output_element_bytes_);
}

void fill_with(int32_t zero_point, int64_t element_bytes, std::byte* to, int64_t bytes) {
  if (element_bytes == 2) {
    std::fill_n(reinterpret_cast<int16_t*>(to), bytes / 2, static_cast<int16_t>(zero_point));
  } else {
    std::fill_n(to, bytes, static_cast<std::byte>(zero_point));
  }
}

int64_t cache_bytes() {
  static const int64_t bytes = std::clamp<int64_t>(platform::l2_cache_bytes(), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace falconet::cpu
