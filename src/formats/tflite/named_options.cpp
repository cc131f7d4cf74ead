#include "formats/tflite/named_options.hpp"

// Otherwise its parsing of numbers from strings, which is never used, needs a library.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include <cmath>

#include "base/error.hpp"

namespace falconet::tflite {

NamedOptions::NamedOptions(const Bytes& custom_options) {
  const size_t size = custom_options.size();
  constexpr size_t most = 1 << 16;
  require(size <= most, "its custom options take {} bytes, but may take {}", size, most);
  // The copy is aligned, and its last zero ends a key that the verifier lets run on.
  std::vector<uint8_t> copy(size + 1);
  std::copy_n(custom_options.as<const uint8_t>(), size, copy.begin());
  require(flexbuffers::VerifyBuffer(copy.data(), size) &&
              flexbuffers::GetRoot(copy.data(), size).IsMap(),
          "its custom options are damaged: they must be a FlexBuffer map");
  const flexbuffers::Map map = flexbuffers::GetRoot(copy.data(), size).AsMap();
  const flexbuffers::TypedVector keys = map.Keys();
  const flexbuffers::Vector values = map.Values();
  for (size_t i = 0; i < std::min(keys.size(), values.size()); ++i) {
    const flexbuffers::Reference value = values[i];
    if (value.IsNumeric() || value.IsBool()) numbers_[keys[i].AsKey()] = value.AsDouble();
  }
}

float NamedOptions::real(const std::string& name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? 0 : static_cast<float>(found->second);
}

int64_t NamedOptions::integer(const std::string& name, int64_t otherwise) const {
  const auto found = numbers_.find(name);
  if (found == numbers_.end()) return otherwise;
  require(std::abs(found->second) <= INT32_MAX, "its option {} is {}, which is out of range", name,
          found->second);
  return static_cast<int64_t>(found->second);
}

}  // namespace falconet::tflite
