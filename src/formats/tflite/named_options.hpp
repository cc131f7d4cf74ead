#pragma once

#include <map>
#include <string>

#include "base/bytes.hpp"

namespace falconet::tflite {

/// The options of a custom operator that keeps them in a FlexBuffer map. Booleans count as numbers.
class NamedOptions {
 public:
  /// Throws Error unless the bytes are such a map.
  explicit NamedOptions(const Bytes& custom_options);

  /// As in TFLite, a number that is left out is 0.
  float real(const std::string& name) const;
  std::int64_t integer(const std::string& name, std::int64_t otherwise = 0) const;

 private:
  std::map<std::string, double> numbers_;
};

}  // namespace falconet::tflite
