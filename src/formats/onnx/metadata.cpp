// Reads the key-value pairs of ModelProto.metadata_props.

#include "formats/metadata.hpp"

#include "formats/onnx/reader/wire.hpp"

namespace falconet {
namespace {

constexpr uint32_t metadata_props = 14;

}  // namespace

Metadata onnx_metadata(const Bytes& file) {
  Metadata metadata;
  try {
    for (onnx::Fields field({file.as<char>(), file.size()}); field.next();) {
      if (field.number() != metadata_props) continue;
      const auto [key, value] = onnx::read_entry(field.bytes());
      metadata[std::string(key)] = value;
    }
  } catch (const protozero::exception& error) {
    fail(Error::Kind::invalid_model, "{}", error.what());
  }
  return metadata;
}

}  // namespace falconet
