#include "formats/onnx/reader/tensor_reader.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/file_image.hpp"
#include "formats/onnx/reader/wire.hpp"
#include "formats/reading.hpp"
#include "ops/linear/compact_weights.hpp"
#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace falconet::onnx {

/// The fields of a TensorProto. Its contents are in `raw_data`, a typed list, or an external file.
struct TensorReader::Header {
  explicit Header(std::string_view message) {
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: field.append_to(shape); break;
        case 2: data_type = field.integer(); break;
        case 4:
        case 10: chunks.push_back(field.fixed_width()); break;  // float_data, double_data
        case 5:
        case 7:
        case 11: field.append_to(numbers); break;  // int32_data, int64_data, uint64_data
        case 8: name = field.bytes(); break;
        case 9: raw = field.bytes(); break;
        case 13: add_external_entry(field.bytes()); break;
        case 14: is_external = field.integer() == 1; break;
        default: break;
      }
    }
    if (!raw.empty()) chunks = {raw};
  }

  void add_external_entry(std::string_view message) {
    std::string_view key;
    std::string_view value;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) key = field.bytes();
      if (field.number() == 2) value = field.bytes();
    }
    external[key] = value;
  }

  uint64_t external_number(std::string_view key, uint64_t fallback) const {
    if (!external.contains(key)) return fallback;
    const std::string_view digits = external.at(key);
    uint64_t number = 0;
    const char* last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data(), last, number);
    require(error == std::errc() && end == last,
            "its external data has the {} '{}', which isn't a count of bytes", key, digits);
    return number;
  }

  std::string_view name;
  Shape shape;
  int64_t data_type = 0;
  std::string_view raw;
  /// The little-endian bytes of the elements. They are in one piece unless the repeated field
  /// wasn't packed.
  std::vector<std::string_view> chunks;
  /// The items of an integer list: plain integers, the bits of 16-bit floats, or bytes that each
  /// hold several 4-bit or 2-bit integers.
  std::vector<int64_t> numbers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

namespace {

namespace fs = std::filesystem;

Bytes from_numbers(const std::vector<int64_t>& numbers, DType dtype) {
  const size_t width = size_of(dtype);
  Bytes bytes = Bytes::allocate(numbers.size() * width);
  for (size_t i = 0; i < numbers.size(); ++i) {
    std::memcpy(bytes.data() + i * width, &numbers[i], width);
  }
  return bytes;
}

Bytes joined(const std::vector<std::string_view>& chunks) {
  std::string all;
  for (const std::string_view chunk : chunks) all += chunk;
  return Bytes::copy_of(all.data(), all.size());
}

/// Contents that need converting become a lazy constant, so that the model holds no weight twice.
SharedConstant constant_from(const Bytes& packed, size_t size, DataType type) {
  if (type.sub_byte_bits == 0) return stored_elements(packed, type.dtype);
  return ops::widen_sub_bytes(Constant::stored(packed, size_of(type.dtype)),
                              static_cast<int64_t>(size), type.sub_byte_bits, type.dtype);
}

/// Sparse indices are either flat positions [count] or coordinates [count, rank].
std::vector<int64_t> flat_positions(const Literal& indices, int64_t count, const Shape& shape) {
  const bool is_flat = indices.type.shape == Shape{count};
  require(indices.type.dtype == DType::int64 &&
              (is_flat || indices.type.shape == Shape{count, std::ssize(shape)}),
          "a sparse tensor of {} values and the shape {} can't have indices of {}", count, shape,
          indices.type);
  const Shape extents = is_flat ? Shape{element_count(shape)} : shape;
  const Bytes bytes = indices.contents->bytes();
  const int64_t* next = bytes.as<int64_t>();
  std::vector<int64_t> positions(count);
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      const int64_t index = *next++;
      require(index >= 0 && index < extent, "the sparse index {} lies outside the shape {}", index,
              shape);
      position = position * extent + index;
    }
  }
  return positions;
}

/// Resolves every symbolic link. `weakly_canonical` wouldn't do, since it leaves the link in
/// "absent/../link" unresolved.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error)
    fail(Error::Kind::io, "can't read '{}': {}", to_utf8(path), platform::message_of(error));
  return real;
}

bool stays_within(const fs::path& relative) {
  return !relative.empty() && !relative.has_root_path() && *relative.begin() != "..";
}

/// External data must lie in the model's folder or, if the model is a symbolic link, in the folder
/// of the link's target. In Hugging Face's cache, both the model and its data are links into one
/// folder of blobs.
fs::path find_external_file(const fs::path& model, const fs::path& location) {
  const auto require_within = [&](bool is_within) {
    require(is_within,
            "its data is said to lie in '{}', which leads out of the model's folder; put the file "
            "itself beside the model",
            to_utf8(location));
  };
  // On Windows, this is a drive or a server, which merely looking for the file would contact.
  require_within(!location.has_root_name());
  const fs::path folder = resolved(model.has_parent_path() ? model.parent_path() : ".");
  std::error_code ignored;
  // Only links may lead to the second folder: the model itself can't name a place outside the
  // first.
  const bool follows_link =
      fs::is_symlink(model, ignored) && stays_within(location.lexically_normal());
  const fs::path linked_folder = follows_link ? resolved(model).parent_path() : folder;
  const bool is_beside_target =
      !fs::exists(folder / location, ignored) && fs::exists(linked_folder / location, ignored);
  fs::path path = resolved((is_beside_target ? linked_folder : folder) / location);
  require_within(stays_within(path.lexically_relative(folder)) ||
                 stays_within(path.lexically_relative(linked_folder)));
  return path;
}

}  // namespace

const Bytes& TensorReader::external_file(std::string_view location) {
  std::string portable(location.substr(0, location.find('\0')));
  std::ranges::replace(portable, '\\', '/');
  if (path_.empty()) {
    if (locations_.contains(portable)) return locations_.at(portable);
    fail(Error::Kind::io,
         "its data lies in the file '{}', so open the model by its path rather than from bytes",
         location);
  }
  const fs::path path = find_external_file(path_, path_from_utf8(portable));
  if (!external_files_.contains(path)) {
    const std::shared_ptr<FileImage> model = FileImage::of(file_);
    external_files_[path] = FileImage::read(path, model ? model->cache() : nullptr);
  }
  const Bytes& file = external_files_[path];
  require(!std::string_view(file.as<char>(), file.size()).starts_with("version https://git-lfs"),
          "its data file, '{}', is a Git LFS pointer. Fetch it with `git lfs pull`", location);
  return locations_[portable] = file;
}

Bytes TensorReader::external_contents(const Header& header, size_t size) {
  require(header.external.contains("location"), "its external data has no location");
  const uint64_t length = header.external_number("length", size);
  return external_file(header.external.at("location"))
      .slice(header.external_number("offset", 0), length == 0 ? size : length);
}

Bytes TensorReader::packed_contents(const Header& header, size_t size) {
  if (header.is_external) return external_contents(header, size);
  if (header.raw.empty()) {
    const DType dtype = data_type_from(header.data_type).dtype;
    const bool as_floats =
        (is_float(dtype) && !is_16_bit_float(dtype)) || dtype == DType::complex64;
    require(as_floats ? header.numbers.empty() : header.chunks.empty(),
            "its data lies in a field that isn't meant for {}", dtype);
    if (!as_floats) return from_numbers(header.numbers, dtype);
  }
  if (header.chunks.size() != 1) return joined(header.chunks);
  const std::string_view chunk = header.chunks.front();
  return file_.slice(chunk.data() - file_.as<char>(), chunk.size());
}

Bytes TensorReader::checked_contents(const Header& header) {
  const DataType held_as = data_type_from(header.data_type);
  const Type type(held_as.dtype, header.shape);
  type.verify();
  const size_t size = held_as.sub_byte_bits == 0 ? SymInt(type.byte_size())
                                                 : ceil_div(type.size() * held_as.sub_byte_bits, 8);
  Bytes packed = packed_contents(header, size);
  require(packed.size() == size, "it is {}, which takes {} bytes, but it has {}", type, size,
          packed.size());
  return packed;
}

Bytes TensorReader::raw_contents(std::string_view message) {
  return checked_contents(Header(message));
}

NamedLiteral TensorReader::dense(std::string_view message) {
  const Header header(message);
  try {
    const Bytes packed = checked_contents(header);
    const DataType held_as = data_type_from(header.data_type);
    const Type type(held_as.dtype, header.shape);
    return {header.name,
            {type, constant_from(packed, type.byte_size(), held_as), held_as.sub_byte_bits}};
  } catch (const Error& error) {
    fail(error.kind(), "tensor '{}': {}", header.name, error.what());
  }
}

NamedLiteral TensorReader::sparse(std::string_view message) {
  NamedLiteral values;
  Literal indices;
  Shape shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) values = dense(field.bytes());
    if (field.number() == 2) indices = dense(field.bytes()).literal;
    if (field.number() == 3) field.append_to(shape);
  }
  require(values.literal.contents && indices.contents,
          "the sparse tensor '{}' lacks its values or its indices", values.name);
  const Type type(values.literal.type.dtype, shape);
  type.verify();
  const auto expand = [type, given = values.literal.contents,
                       positions = flat_positions(indices, values.literal.type.size(), shape)] {
    const size_t width = size_of(type.dtype);
    const Bytes source = given->bytes();
    Bytes target = Bytes::zeros(type.byte_size());
    for (size_t i = 0; i < positions.size(); ++i) {
      std::memcpy(target.data() + positions[i] * width, source.data() + i * width, width);
    }
    return target;
  };
  const Digest digest = Digest()
                            .mix("sparse")
                            .mix(to_text(type))
                            .mix(values.literal.contents->digest())
                            .mix(indices.contents->digest())
                            .mix(to_text(indices.type));
  return {
      values.name,
      {type, Constant::deferred(type.byte_size(), expand, digest), values.literal.sub_byte_bits}};
}

}  // namespace falconet::onnx
