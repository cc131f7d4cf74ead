#pragma once

// Conversions between an AttributeMap and a dict.

#include "bindings.hpp"
#include "falconet/attributes.hpp"

namespace falconet::python {

/// A string that isn't UTF-8 becomes bytes. An array shares its tensor's elements.
nb::dict to_dict(const AttributeMap& attributes);

/// `given` is from the package's `attribute_fields`. The tensors are views of its arrays.
AttributeMap attributes_of(const nb::dict& given);

}  // namespace falconet::python
