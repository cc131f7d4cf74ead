#pragma once

#include <string_view>

namespace falconet::cli {

/// What makes a stored picture upright: first the mirroring, then the transposition.
struct Turn {
  bool mirror_columns = false;
  bool mirror_rows = false;
  bool transpose = false;
};

/// The turn that a JPEG or PNG file's orientation tag asks for. Like a viewer, it takes a missing
/// or damaged tag to ask for none.
Turn exif_turn(std::string_view file);

}  // namespace falconet::cli
