#include "formats/declared_types.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::formats {

Value real_values(Value x) { return size_of(x.dtype()) > 2 ? ops::raw(x) : ops::dequantise(x); }

Value coerce_to(Value x, const ElementType& element) {
  if (x.type().element() == element) return x;
  if (x.dtype() == element.dtype) return ops::marked(x, element.quantisation);
  if (is_float(x.dtype()) || x.type().is_quantised()) return ops::requantise(x, element);
  return ops::marked(ops::cast(x, element.dtype), element.quantisation);
}

Value rescale(Value x, const ElementType& element) {
  const bool has_scales =
      x.type().is_quantised() && element.is_quantised() && size_of(x.dtype()) <= 2;
  return has_scales ? ops::requantise(x, element) : coerce_to(x, element);
}

std::optional<ElementType> if_quantised(const ElementType& element) {
  if (element.is_quantised() && size_of(element.dtype) <= 2) return element;
  return std::nullopt;
}

}  // namespace falconet::formats
