#pragma once

#include <functional>
#include <map>
#include <variant>

#include "falconet/tensor.hpp"

namespace falconet {

/// The value of one of an operator's attributes. A boolean is the integer 0 or 1.
using AttributeValue = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                                    std::vector<double>, std::vector<std::string>, Tensor>;

/// An operator's attributes by name, such as `{{"alpha", 0.5}, {"axes", Shape{1, 2}}}`.
///
/// The accessors throw Error if the attribute is of another kind, or is missing and has no
/// fallback. An integer can be read as a real, and one item and a list of one as each other.
struct AttributeMap : std::map<std::string, AttributeValue, std::less<>> {
  using std::map<std::string, AttributeValue, std::less<>>::map;

  FALCONET_API std::int64_t integer(std::string_view name,
                                    std::optional<std::int64_t> fallback = {}) const;
  FALCONET_API double real(std::string_view name, std::optional<double> fallback = {}) const;
  FALCONET_API std::string_view string(std::string_view name,
                                       std::optional<std::string_view> fallback = {}) const;
  FALCONET_API const Tensor& tensor(std::string_view name) const;

  /// A list that is missing is empty.
  FALCONET_API std::span<const std::int64_t> integers(std::string_view name) const;
  FALCONET_API std::vector<double> reals(std::string_view name) const;
  FALCONET_API std::span<const std::string> strings(std::string_view name) const;
};

}  // namespace falconet
