// Reads the key-value pairs of ModelProto.metadata_props.

#include "formats/metadata.hpp"

#include "formats/onnx/reader/wire.hpp"

namespace falconet {
namespace {

constexpr uint32_t metadata_props = 14;

void add_property(std::string_view message, Metadata& metadata) {
  std::string key;
  std::string value;
  for (onnx::Fields field(message); field.next();) {
    if (field.number() == 1) key = field.bytes();
    if (field.number() == 2) value = field.bytes();
  }
  metadata[key] = std::move(value);
}

}  // namespace

Metadata onnx_metadata(const Bytes& file) {
  Metadata metadata;
  try {
    for (onnx::Fields field({file.as<char>(), file.size()}); field.next();) {
      if (field.number() == metadata_props) add_property(field.bytes(), metadata);
    }
  } catch (const protozero::exception& error) {
    fail(Error::Kind::invalid_model, "{}", error.what());
  }
  return metadata;
}

}  // namespace falconet
