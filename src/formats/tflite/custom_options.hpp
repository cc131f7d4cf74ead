#pragma once

// The two forms in which a custom operator holds its options: a FlexBuffers map, or a C struct.

#include <map>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/sizes.hpp"
#include "falconet/attributes.hpp"

namespace falconet::tflite {

/// A FlexBuffers map of numbers, lists of numbers and strings, as TensorFlow's converter writes.
class NamedOptions {
 public:
  /// Throws if the bytes aren't such a map.
  explicit NamedOptions(const Bytes& bytes);

  bool has(const std::string& name) const { return items_.contains(name); }

  /// As in TFLite, a number that is left out is 0. A boolean is 0 or 1.
  float real(const std::string& name) const;
  int64_t integer(const std::string& name, int64_t otherwise = 0) const {
    return has(name) ? integers(name, 1).front() : otherwise;
  }

  /// These throw for an option that is left out.
  Shape integers(const std::string& name, size_t count) const;
  const std::string& string(const std::string& name) const { return item(name).letters; }

  /// Counts options as read, though their values can't change what Falconet computes.
  void ignore(std::initializer_list<const char*> names) const;
  /// The options whose values nothing has asked for, apart from TensorFlow's own annotations.
  std::vector<std::string> unread() const;

 private:
  struct Item {
    std::vector<double> numbers;
    std::string letters;
    mutable bool is_read = false;
  };

  const Item& item(const std::string& name) const;
  const std::vector<double>& numbers(const std::string& name, size_t count) const;

  std::map<std::string, Item> items_;
};

/// The entries of a FlexBuffers map, for an application's operator, or none if the bytes are no
/// such map. A nested map's entries are named "outer.inner", and a blob is a tensor of uint8.
/// Nulls, and lists that aren't all numbers or all strings, are left out.
AttributeMap options_as_attributes(const Bytes& bytes);

/// The first `count` members of a C struct of int32, as MediaPipe writes.
Shape struct_options(const Bytes& bytes, size_t count);

}  // namespace falconet::tflite
