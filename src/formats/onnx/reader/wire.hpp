#pragma once

// Protobuf's wire format, read through protozero.

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace falconet::onnx {

/// Iterates over the fields of a protobuf message, and skips those that aren't read. Reading a
/// field as the wrong wire type throws, whereas protozero alone would only assert.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (unread_) reader_.skip();
    start_ = reader_.data().data();
    return unread_ = reader_.next();
  }
  uint32_t number() const { return reader_.tag(); }
  bool is_packed() const { return reader_.has_wire_type(Wire::length_delimited); }

  int64_t integer() { return as(Wire::varint).get_int64(); }
  float real() { return as(Wire::fixed32).get_float(); }

  /// A string, a message or a packed list. It points into the message.
  std::string_view bytes() {
    const protozero::data_view view = as(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// The whole field as it is encoded, with its number. It may have been read already.
  std::string_view encoded() {
    if (unread_) reader_.skip();
    unread_ = false;
    return {start_, reader_.data().data()};
  }

  /// The bytes of one float or double, or of a packed list of them.
  std::string_view fixed_width() {
    if (is_packed()) return bytes();
    const char* start = reader_.data().data();
    as(reader_.has_wire_type(Wire::fixed64) ? Wire::fixed64 : Wire::fixed32).skip();
    return {start, reader_.data().data()};
  }

  /// For a repeated field, whether packed or not.
  void append_to(std::vector<int64_t>& list) {
    if (!is_packed()) return list.push_back(integer());
    for (const int64_t item : as(Wire::length_delimited).get_packed_int64()) list.push_back(item);
  }
  void append_to(std::vector<float>& list) {
    if (!is_packed()) return list.push_back(real());
    for (const float item : as(Wire::length_delimited).get_packed_float()) list.push_back(item);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& as(Wire type) {
    require(reader_.has_wire_type(type), "the file is damaged: field {} has the wrong encoding",
            number());
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  const char* start_ = nullptr;
  bool unread_ = false;
};

/// The key and the value of a StringStringEntryProto.
inline std::pair<std::string_view, std::string_view> read_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) entry.first = field.bytes();
    if (field.number() == 2) entry.second = field.bytes();
  }
  return entry;
}

}  // namespace falconet::onnx
