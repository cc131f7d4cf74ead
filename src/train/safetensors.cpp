#include "train/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/sizes.hpp"
#include "train/arguments.hpp"

namespace falconet::train {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t length_size = sizeof(uint64_t);

/// The format's own bound.
constexpr uint64_t largest_header = 100'000'000;

void expect_intact(bool holds, std::string_view fault) {
  expect(holds, "it is damaged or cut short ({}); use an earlier one", fault);
}

std::string json_string(std::string_view letters) { return nlohmann::json(letters).dump(); }

/// Receives the header's JSON as events from nlohmann's SAX parser. A handler returns false, which
/// ends the parse, for anything that the format doesn't allow there. So no tree is built, and a
/// hostile header can't nest deeply or list more numbers than a shape has.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view data) : data_(data) {}

  Safetensors contents;

  bool start_object(size_t /*size*/) {
    if (position_ == Position::outside) return move_to(Position::root);
    if (position_ != Position::root) return false;
    fields_.clear();
    offsets_.clear();
    if (name_ != safetensors_metadata_key) return move_to(Position::tensor);
    return !std::exchange(has_metadata_, true) && move_to(Position::metadata);
  }

  bool end_object() {
    if (position_ == Position::tensor && !finish_tensor()) return false;
    return move_to(position_ == Position::root ? Position::outside : Position::root);
  }

  bool key(std::string& letters) {
    if (position_ == Position::root) {
      name_ = letters;
      return true;
    }
    field_ = letters;
    return position_ == Position::metadata || fields_.insert(field_).second;
  }

  bool string(std::string& letters) {
    if (position_ == Position::metadata) return contents.metadata.emplace(field_, letters).second;
    array_.dtype = letters;
    return position_ == Position::tensor && field_ == "dtype";
  }

  bool start_array(size_t /*size*/) {
    return position_ == Position::tensor && (field_ == "shape" || field_ == "data_offsets") &&
           move_to(Position::list);
  }

  bool end_array() { return move_to(Position::tensor); }

  bool number_unsigned(uint64_t number) {
    std::vector<int64_t>& list = field_ == "shape" ? array_.shape : offsets_;
    list.push_back(static_cast<int64_t>(number));
    return position_ == Position::list && number <= INT64_MAX && list.size() <= max_rank;
  }

  static bool null() { return false; }
  static bool boolean(bool /*value*/) { return false; }
  static bool number_integer(int64_t /*negative*/) { return false; }
  static bool number_float(double /*value*/, const std::string& /*source*/) { return false; }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    return false;
  }

 private:
  /// Which object or list of the header the parser is in.
  enum class Position : std::uint8_t { outside, root, metadata, tensor, list };

  bool move_to(Position position) {
    position_ = position;
    return true;
  }

  bool finish_tensor() {
    // Only the three known fields are ever given a value, and none is repeated.
    if (fields_.size() != 3 || offsets_.size() != 2 || offsets_[0] > offsets_[1]) return false;
    expect_intact(offsets_[1] <= std::ssize(data_), "a tensor lies beyond its end");
    array_.bytes = data_.substr(offsets_[0], offsets_[1] - offsets_[0]);
    return contents.tensors.emplace(name_, std::exchange(array_, {})).second;
  }

  std::string_view data_;
  Position position_ = Position::outside;
  bool has_metadata_ = false;
  /// The latest key of the root object, and the latest key within its value.
  std::string name_;
  std::string field_;
  /// What has been read of the current tensor.
  std::set<std::string> fields_;
  Safetensors::Array array_;
  std::vector<int64_t> offsets_;
};

/// Whether the tensors cover `data` with no gap or overlap.
bool covers_exactly(const Safetensors& contents, std::string_view data) {
  std::vector<std::pair<const char*, size_t>> ranges;
  for (const auto& [name, array] : contents.tensors) {
    ranges.emplace_back(array.bytes.data(), array.bytes.size());
  }
  std::ranges::sort(ranges);
  size_t covered = 0;
  for (const auto& [start, size] : ranges) {
    if (start != data.data() + covered) return false;
    covered += size;
  }
  return covered == data.size();
}

}  // namespace

std::string write_safetensors(const Safetensors& contents) {
  std::string header = "{" + json_string(safetensors_metadata_key) + ":{";
  for (const auto& [key, value] : contents.metadata) {
    if (header.back() != '{') header += ',';
    header += json_string(key) + ":" + json_string(value);
  }
  header += '}';

  // Arrays of bytes go last, so that they don't spoil the alignment of the others.
  std::vector<const std::pair<const std::string, Safetensors::Array>*> order;
  for (const auto& entry : contents.tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, {},
                           [](const auto* entry) { return entry->second.dtype == "U8"; });
  size_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, array] = *entry;
    header += text(R"(,{}:{{"dtype":{},"shape":{},"data_offsets":[{},{}]}})", json_string(name),
                   json_string(array.dtype), array.shape, offset, offset + array.bytes.size());
    offset += array.bytes.size();
  }
  header += '}';
  // Trailing spaces are allowed, and align the data.
  header.resize(round_up(std::ssize(header), length_size), ' ');

  const uint64_t length = header.size();
  if (length > largest_header) {
    fail(Error::Kind::limit,
         "the tensors' names need a header of {} bytes, but safetensors allows {}", length,
         largest_header);
  }
  std::string file;
  file.reserve(length_size + length + offset);
  file.append(reinterpret_cast<const char*>(&length), length_size).append(header);
  for (const auto* entry : order) file += entry->second.bytes;
  return file;
}

bool is_safetensors(std::string_view file) {
  return file.size() > length_size && file[length_size] == '{';
}

Safetensors read_safetensors(std::string_view file) {
  expect_intact(is_safetensors(file), "it has no header");
  uint64_t length = 0;
  std::memcpy(&length, file.data(), length_size);
  file.remove_prefix(length_size);
  expect_intact(length <= file.size(), "its header runs past its end");
  expect_intact(length <= largest_header, "its header is too large");

  const std::string_view data = file.substr(length);
  HeaderReader reader(data);
  expect_intact(nlohmann::json::sax_parse(file.substr(0, length), &reader),
                "its header is malformed");
  expect_intact(covers_exactly(reader.contents, data), "its tensors don't fill it exactly");
  return std::move(reader.contents);
}

}  // namespace falconet::train
