#pragma once

// Checks a frame's layout, and states it and its colours in ReadFrame's terms.

#include "falconet/vision.hpp"
#include "ops/sampling/read_frame.hpp"

namespace falconet::vision {

constexpr bool is_yuv(PixelFormat format) { return format >= PixelFormat::nv12; }

/// Throws Error if the layout contradicts itself. It allocates nothing otherwise.
ops::FramePlanes planes_of(const FrameLayout& layout);

/// Throws an Error that says what is wrong, unless a frame of this layout can have `size` bytes.
void check_frame_size(size_t size, const FrameLayout& layout);

/// Makes `view` a view of the frame. It allocates only if the size is new.
void bind_frame(Tensor& view, std::span<const std::uint8_t> frame);

/// Sets the op's planes, conversion and selection, so that it gives grey (1 channel), RGB (3) or
/// RGBA (4). If the frame has no alpha, the fourth channel's selection is arbitrary.
void choose_colours(const FrameLayout& layout, int64_t channels, ops::ReadFrame& op);

}  // namespace falconet::vision
