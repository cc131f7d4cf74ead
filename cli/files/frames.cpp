#include "files/frames.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "files/file.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view y4m_signature = "YUV4MPEG2 ";
constexpr size_t max_y4m_line = 1024;
constexpr size_t max_bytes_per_pixel = 4;
constexpr uint8_t neutral_chroma = 128;

/// Returns 0 unless all of the text is a number.
size_t positive_number(std::string_view text) {
  size_t number = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, number).ptr == end ? number : 0;
}

}  // namespace

FrameReader::FrameReader(std::FILE* stream, std::string source,
                         std::optional<vision::FrameLayout> raw, size_t max_pixels)
    : stream_(stream),
      source_(std::move(source)),
      is_y4m_(!raw),
      layout_(raw.value_or(vision::FrameLayout{vision::PixelFormat::i420})) {
  if (is_y4m_) read_y4m_header();
  if (layout_.width == 0 || layout_.height == 0 || layout_.width > max_pixels / layout_.height) {
    fail(source_, " has frames of ", layout_.width, " x ", layout_.height,
         " pixels, but a frame has 1 to ", max_pixels);
  }
  const size_t size = vision::frame_size(layout_);
  if (size > max_bytes_per_pixel * max_pixels) {
    fail("a stride of ", layout_.stride, " makes a frame of ", size, " bytes, which is too large");
  }
  frame_.resize(size, neutral_chroma);
}

std::string_view FrameReader::read(std::span<char> room) {
  const size_t count = std::fread(room.data(), 1, room.size(), stream_);
  check_reading(stream_, source_);
  return {room.data(), count};
}

std::string FrameReader::read_line() {
  std::string line;
  for (int letter = 0; (letter = std::getc(stream_)) != EOF && line.size() < max_y4m_line;) {
    if (letter == '\n') return line;
    line += static_cast<char>(letter);
  }
  fail(source_, " is cut short or damaged after ", counted(count_, "frame"),
       ": a Y4M header has no end");
}

void FrameReader::read_y4m_header() {
  std::array<char, y4m_signature.size()> room{};
  const std::string_view start = read(room);
  if (start.empty()) fail(source_, " holds no frames");
  if (start != y4m_signature) {
    fail(source_,
         " isn't a Y4M stream: for raw frames give --format and --size, and decode other "
         "video with `ffmpeg -i VIDEO -pix_fmt yuv420p -f yuv4mpegpipe -`");
  }
  std::istringstream fields(read_line());
  for (std::string field; fields >> field;) {
    apply_y4m_field(field[0], std::string_view(field).substr(1));
  }
}

/// The frame rate, interlacing and pixel aspect ratio don't change what a frame's bytes mean.
void FrameReader::apply_y4m_field(char key, std::string_view value) {
  if (key == 'W') layout_.width = positive_number(value);
  if (key == 'H') layout_.height = positive_number(value);
  if (key == 'X' && value == "COLORRANGE=FULL") layout_.range = vision::ColourRange::full;
  if (key == 'X' && value == "COLORRANGE=LIMITED") layout_.range = vision::ColourRange::limited;
  if (key != 'C') return;
  has_only_luma_ = value == "mono";
  if (has_only_luma_) {
    layout_.matrix = vision::ColourMatrix::bt601;  // All matrices agree on grey.
  } else if (value != "420" && value != "420jpeg" && value != "420mpeg2" && value != "420paldv") {
    fail(source_, " has the Y4M colour space C", value,
         ", but only 8-bit 4:2:0 and mono are read: give ffmpeg `-pix_fmt yuv420p`");
  }
}

std::span<const uint8_t> FrameReader::next() {
  if (std::ungetc(std::getc(stream_), stream_) == EOF) {
    check_reading(stream_, source_);
    if (count_ == 0) fail(source_, " holds no frames");
    return {};
  }
  if (is_y4m_ && !read_line().starts_with("FRAME")) {
    fail(source_, " is damaged: frame ", count_, " doesn't start where its Y4M header says");
  }
  const size_t size = has_only_luma_ ? layout_.width * layout_.height : frame_.size();
  const std::string_view received = read({reinterpret_cast<char*>(frame_.data()), size});
  if (!is_y4m_ && count_ == 0 && received.starts_with(y4m_signature)) {
    fail(source_, " is a Y4M stream, which states its own layout: leave out --format and --size");
  }
  if (received.size() < size) {
    fail(source_, " ends within frame ", count_, ", after ", received.size(), " of its ", size,
         " bytes", is_y4m_ ? "" : ": check --format, --size and --stride");
  }
  ++count_;
  return frame_;
}

std::pair<size_t, size_t> parse_frame_size(std::string_view text, std::string_view flag) {
  const size_t separator = text.find_first_of("xX");
  const size_t width = positive_number(text.substr(0, separator));
  const size_t height = separator < text.size() ? positive_number(text.substr(separator + 1)) : 0;
  if (width == 0 || height == 0) {
    fail(flag, " takes WIDTHxHEIGHT, such as 1280x720, but got '", text, "'");
  }
  return {width, height};
}

}  // namespace falconet::cli
