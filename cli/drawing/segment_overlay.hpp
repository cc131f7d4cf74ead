#pragma once

#include <map>

#include "drawing/canvas.hpp"
#include "falconet/vision.hpp"

namespace falconet::cli {

/// The colour of each class that is drawn, by its index.
using Colours = std::map<size_t, Colour>;

/// Tints each pixel with its class's colour, if that class has one. The map may be much coarser
/// than the picture, so its outlines are interpolated and antialiased.
void overlay_segments(const vision::Raster<uint32_t>& map, const Colours& colours, double opacity,
                      Canvas& canvas);

}  // namespace falconet::cli
