#pragma once

#include <string_view>

namespace falconet::cli {

/// The transformation that makes a stored picture upright: first mirror, then transpose.
struct Orientation {
  bool mirror_columns = false;
  bool mirror_rows = false;
  bool transpose = false;

  bool operator==(const Orientation&) const = default;
};

/// Reads a JPEG, PNG or WebP file's EXIF orientation. As in an image viewer, a missing or damaged
/// tag means that the picture is upright already.
Orientation exif_turn(std::string_view file);

}  // namespace falconet::cli
