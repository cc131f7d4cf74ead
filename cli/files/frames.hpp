#pragma once

// Reads video frames, raw or as Y4M, from a stream that may never end.

#include <cstdio>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "falconet/vision.hpp"
#include "files/image.hpp"

namespace falconet::cli {

class FrameReader {
 public:
  /// Reads frames of the layout `raw`, one after another, or without that a Y4M stream, whose
  /// header is read here. `source` names the stream in messages.
  FrameReader(std::FILE* stream, std::string source, std::optional<vision::FrameLayout> raw,
              size_t max_pixels = max_image_pixels);

  const vision::FrameLayout& layout() const { return layout_; }

  /// Waits for the next frame, and returns its bytes, which last until the next call. The result is
  /// empty at the stream's end. Throws if that comes within a frame, or before the first.
  std::span<const uint8_t> next();

 private:
  void read_y4m_header();
  void apply_y4m_field(char key, std::string_view value);
  std::string read_line();
  /// Fills `room` unless the stream ends first, and returns the part that was filled.
  std::string_view read(std::span<char> room);

  /// It isn't an istream, since libc++'s std::cin makes a call for each byte.
  std::FILE* stream_;
  std::string source_;
  bool is_y4m_;
  /// A Y4M stream without colour. It is read as I420 whose chroma is neutral, so that its range is
  /// still honoured.
  bool has_only_luma_ = false;
  vision::FrameLayout layout_;
  std::vector<uint8_t> frame_;
  size_t count_ = 0;
};

/// Parses "1920x1080". Throws an error that names `flag` for anything else.
std::pair<size_t, size_t> parse_frame_size(std::string_view text, std::string_view flag);

}  // namespace falconet::cli
