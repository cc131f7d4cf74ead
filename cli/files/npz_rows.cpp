#include "files/npz_rows.hpp"

#include "message.hpp"

namespace falconet::cli {

NpzRows::NpzRows(const ZipReader& archive, size_t member) : cursor_(archive, member) {
  // NumPy itself refuses a header of more than 10,000 bytes.
  constexpr size_t longest_header = 1 << 14;
  layout_ = parse_npy_layout(cursor_.read(0, longest_header), cursor_.source());
  if (!layout_.is_plain) whole_ = parse_npy(archive.read(member), cursor_.source());
}

Tensor NpzRows::row(size_t index) {
  Shape shape = layout_.shape;
  shape.at(0) = 1;
  // In floating point, so that a damaged shape can't overflow.
  auto exact = static_cast<double>(size_of(layout_.dtype));
  for (const int64_t extent : shape) exact *= static_cast<double>(extent);
  constexpr double most_bytes = 1e15;
  const bool is_possible = exact * static_cast<double>(index + 1) < most_bytes;
  const uint64_t size = is_possible ? static_cast<uint64_t>(exact) : 0;
  if (whole_) {
    const char* start = static_cast<const char*>(whole_.data()) + index * size;
    return Tensor::view(start, layout_.dtype, shape).clone();
  }
  const std::string bytes = cursor_.read(layout_.offset + index * size, size);
  if (!is_possible || bytes.size() < size) {
    fail(cursor_.source(), " is cut short: it has too few bytes for ", name_of(layout_.dtype), " ",
         describe(layout_.shape));
  }
  return Tensor::view(bytes.data(), layout_.dtype, shape).clone();
}

}  // namespace falconet::cli
