#include "files/idx.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "message.hpp"

namespace falconet::cli {
namespace {

using IdxType = std::pair<char, DType>;

constexpr std::array<IdxType, 6> idx_types{{{0x08, DType::uint8},
                                            {0x09, DType::int8},
                                            {0x0b, DType::int16},
                                            {0x0c, DType::int32},
                                            {0x0d, DType::float32},
                                            {0x0e, DType::float64}}};

/// Sizes are capped at this, which is more than any machine holds, so that they can't overflow.
constexpr double max_bytes = 1e15;

/// A file that zlib inflates as it is read, if it is gzipped.
class GzipStream {
 public:
  explicit GzipStream(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("can't read ", path, ": ", std::strerror(errno));
  }

  /// Reads `count` bytes, or fewer at the end of the file. It allocates as the data arrives,
  /// because `count` may come from a damaged header.
  std::string read(uint64_t count) {
    std::string bytes;
    std::array<char, 1 << 16> block{};
    while (bytes.size() < count) {
      const int got =
          gzread(file_.get(), block.data(), std::min<uint64_t>(block.size(), count - bytes.size()));
      int status = Z_OK;
      gzerror(file_.get(), &status);
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      if (status == Z_ERRNO) fail("can't read ", path_, ": ", std::strerror(errno));
      if (status != Z_OK) fail(path_, " is a damaged or incomplete gzip file: download it again");
      if (got <= 0) break;
      bytes.append(block.data(), got);
    }
    return bytes;
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

}  // namespace

Tensor read_idx(const std::string& path) {
  GzipStream stream(path);
  const std::string magic = stream.read(4);
  const bool starts_well = magic.size() == 4 && magic[0] == 0 && magic[1] == 0 && magic[3] != 0;
  const auto type = std::ranges::find(idx_types, starts_well ? magic[2] : 0, &IdxType::first);
  if (type == idx_types.end()) fail(path, " isn't an IDX file");

  const size_t width = size_of(type->second);
  Shape shape(static_cast<unsigned char>(magic[3]));
  auto size = static_cast<double>(width);
  for (int64_t& extent : shape) {
    const std::string digits = stream.read(4);
    if (digits.size() < 4) fail(path, " is cut short within its header");
    for (const char digit : digits) extent = extent << 8 | static_cast<unsigned char>(digit);
    size = std::min(size * static_cast<double>(extent), max_bytes);
  }
  // Asking for a byte too many reaches the end, where zlib checks the checksum.
  std::string bytes = stream.read(static_cast<uint64_t>(size) + 1);
  if (bytes.size() != static_cast<uint64_t>(size)) {
    fail(path, bytes.size() < static_cast<uint64_t>(size) ? " is cut short" : " is too long",
         " for the ", name_of(type->second), " ", describe(shape), " that its header states");
  }
  for (size_t i = 0; width > 1 && i < bytes.size(); i += width) {
    std::reverse(&bytes[i], &bytes[i + width]);  // The file is big-endian.
  }
  return Tensor::view(bytes.data(), type->second, shape).clone();
}

}  // namespace falconet::cli
