#include "files/npy.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "message.hpp"

namespace falconet::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t header_alignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 14> type_codes = {{
    {"f4", DType::float32},
    {"f2", DType::float16},
    {"V2", DType::bfloat16},
    {"f8", DType::float64},
    {"b1", DType::boolean},
    {"i1", DType::int8},
    {"u1", DType::uint8},
    {"i2", DType::int16},
    {"u2", DType::uint16},
    {"i4", DType::int32},
    {"u4", DType::uint32},
    {"i8", DType::int64},
    {"u8", DType::uint64},
    {"c8", DType::complex64},
}};

/// The Python dictionary that describes the array:
/// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class NpyHeader {
 public:
  NpyHeader(std::string_view text, const std::string& source) : text_(text), source_(source) {
    std::erase_if(text_,
                  [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
    std::ranges::replace(text_, '"', '\'');
  }

  bool is_big_endian() const { return after("'descr':").starts_with("'>"); }
  bool is_fortran_order() const { return after("'fortran_order':").starts_with("True"); }

  DType dtype() const {
    if (after("'descr':").starts_with('[')) {
      fail(source_, " holds records, but a tensor holds plain numbers: save one field");
    }
    const std::string_view given = between("'descr':'", '\'');
    const std::string_view code =
        given.substr(std::min(given.find_first_not_of("<>|="), given.size()));
    const auto* const found = std::ranges::find(type_codes, code, &TypeCode::code);
    if (found == type_codes.end()) {
      fail(source_, " holds NumPy's type '", given,
           "', which no tensor has: convert it to the input's type with astype()");
    }
    return found->dtype;
  }

  Shape shape() const {
    Shape shape;
    for (std::string_view list = between("'shape':(", ')'); !list.empty();) {
      std::string_view number = list.substr(0, list.find(','));
      list.remove_prefix(std::min(number.size() + 1, list.size()));
      if (number.ends_with('L')) number.remove_suffix(1);  // As Python 2 wrote them.
      int64_t extent = -1;
      const char* end = number.data() + number.size();
      if (std::from_chars(number.data(), end, extent).ptr != end || extent < 0) {
        fail(source_, " is damaged: its shape has the extent '", number, "'");
      }
      shape.push_back(extent);
    }
    return shape;
  }

 private:
  std::string_view after(std::string_view key) const {
    const size_t start = text_.find(key);
    if (start == std::string::npos) fail(source_, " is damaged: its header lacks ", key);
    return std::string_view(text_).substr(start + key.size());
  }

  std::string_view between(std::string_view key, char end) const {
    const std::string_view rest = after(key);
    return rest.substr(0, rest.find(end));
  }

  std::string text_;
  const std::string& source_;
};

/// Returns the header's text, and leaves the elements in `bytes`.
std::string_view take_header(std::string_view& bytes, const std::string& source) {
  const auto take = [&](size_t count) {
    if (count > bytes.size()) fail(source, " is cut short: it ends inside its header");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  if (take(magic.size()) != magic) fail(source, " is not a .npy file");
  const int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3)
    fail(source, " has .npy version ", version, ", but 1 to 3 are known");
  const std::string_view length_bytes = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return take(length);
}

void copy_from_fortran_order(const char* from, Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const size_t width = size_of(tensor.dtype());
  for (size_t i = 0; i < tensor.size(); ++i) {
    // Splits the row-major index i into coordinates, and joins them in column-major order.
    size_t rest = i, position = 0;
    for (size_t axis = shape.size(); axis-- > 0;) {
      position = position * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    std::memcpy(static_cast<char*>(tensor.data()) + i * width, from + position * width, width);
  }
}

void swap_byte_order(Tensor& tensor) {
  const size_t width = tensor.dtype() == DType::complex64 ? sizeof(float) : size_of(tensor.dtype());
  char* bytes = static_cast<char*>(tensor.data());
  for (size_t i = 0; i < tensor.byte_size(); i += width) std::reverse(bytes + i, bytes + i + width);
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }

Tensor parse_npy(std::string_view bytes, const std::string& source) {
  const NpyHeader header(take_header(bytes, source), source);
  const DType dtype = header.dtype();
  const Shape shape = header.shape();
  // In floating point, so that a damaged shape can't overflow.
  auto needed = static_cast<double>(size_of(dtype));
  for (const int64_t extent : shape) needed *= static_cast<double>(extent);
  if (needed > static_cast<double>(bytes.size())) {
    fail(source, " is cut short: it has ", bytes.size(), " bytes of data, too few for ",
         name_of(dtype), " ", describe(shape));
  }

  Tensor tensor(dtype, shape);
  auto* elements = static_cast<char*>(tensor.data());
  if (header.is_fortran_order()) {
    copy_from_fortran_order(bytes.data(), tensor);
  } else {
    bytes.copy(elements, tensor.byte_size());
  }
  if (header.is_big_endian()) swap_byte_order(tensor);
  if (dtype == DType::boolean) {
    std::replace_if(elements, elements + tensor.size(), [](char byte) { return byte != 0; }, 1);
  }
  return tensor;
}

NpyLayout parse_npy_layout(std::string_view bytes, const std::string& source) {
  const size_t size = bytes.size();
  const NpyHeader header(take_header(bytes, source), source);
  const bool is_plain =
      !header.is_fortran_order() && !header.is_big_endian() && header.dtype() != DType::boolean;
  return {header.dtype(), header.shape(), size - bytes.size(), is_plain};
}

std::string to_npy(const Tensor& tensor) {
  std::string extents;
  for (const int64_t extent : tensor.shape()) extents += concat(extent, ", ");
  std::string header = concat("{'descr': '", size_of(tensor.dtype()) == 1 ? '|' : '<',
                              std::ranges::find(type_codes, tensor.dtype(), &TypeCode::dtype)->code,
                              "', 'fortran_order': False, 'shape': (", extents, "), }");
  const size_t preamble = magic.size() + 4;
  header.append(header_alignment - 1 - (preamble + header.size()) % header_alignment, ' ');
  header += '\n';
  std::string file = concat(magic, '\1', '\0', static_cast<char>(header.size() % 256),
                            static_cast<char>(header.size() / 256), header);
  file.append(static_cast<const char*>(tensor.data()), tensor.byte_size());
  return file;
}

}  // namespace falconet::cli
