#pragma once

// The shapes that `bench` runs through when --shape gives ranges.

#include <map>
#include <string>
#include <vector>

#include "ports.hpp"

namespace falconet::cli {

/// Every combination of the ranges' values, in a seeded random order. Equal ranges are one
/// variable, so they always have the same value.
///
/// An input that neither --shape nor a file determines follows the others through the names of its
/// dimensions. A name may be a sum of names, as exporters write the length of an attention mask.
class ShapeSweep {
 public:
  /// `given` has a tensor for each port, with no storage where there was no file.
  ShapeSweep(const InputPorts& ports, const std::vector<Tensor>& given);

  /// The number of combinations.
  size_t size() const { return order_.size(); }

  /// The port's shape in a run. The order starts again after `size()` runs.
  Shape shape(size_t port, size_t run) const;

  /// The values that each of the port's dimensions takes.
  std::vector<ExtentRange> extents(size_t port) const;
  bool varies(size_t port) const;

 private:
  /// A dimension's extent, as the terms of a sum.
  using Sum = std::vector<ExtentRange>;
  /// The distinct extents that --shape and the files give to dimensions of each name.
  using NamedExtents = std::map<std::string, std::vector<ExtentRange>, std::less<>>;

  static std::vector<Sum> follow_names(const InputPort& port, const NamedExtents& named);
  void shuffle_combinations();
  int64_t value_of(const ExtentRange& range, size_t combination) const;

  std::vector<std::vector<Sum>> shapes_;
  /// The distinct ranges. A combination's number has a digit for each, in a mixed radix.
  std::vector<ExtentRange> variables_;
  std::vector<uint32_t> order_;
};

}  // namespace falconet::cli
