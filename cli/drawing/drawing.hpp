#pragma once

#include "drawing/font.hpp"
#include "falconet/vision.hpp"
#include "files/image.hpp"

namespace falconet::cli {

/// What --draw writes: the RGB `frame` with the objects, masks, keypoints or segments that were
/// found in it, or else the picture that the model made of it.
Image drawing_of(const vision::Results& results, Image frame, Font& font);

}  // namespace falconet::cli
