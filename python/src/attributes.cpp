#include "attributes.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"

namespace falconet::python {
namespace {

struct ToObject {
  nb::object operator()(std::int64_t number) const { return nb::int_(number); }
  nb::object operator()(double number) const { return nb::float_(number); }
  nb::object operator()(const Tensor& tensor) const {
    nb::object array = to_array(tensor);
    call_method(array, "setflags", false);  // The model shares it between calls.
    return array;
  }
  nb::object operator()(const std::string& text) const {
    PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), nullptr);
    if (decoded != nullptr) return nb::steal(decoded);
    PyErr_Clear();
    return nb::bytes(text.data(), text.size());
  }
  template <class T>
  nb::object operator()(const std::vector<T>& items) const {
    nb::list list;
    for (const T& item : items) list.append((*this)(item));
    return list;
  }
};

std::string string_of(nb::handle given) {
  const auto bytes = nb::cast<nb::bytes>(given);
  return {bytes.c_str(), bytes.size()};
}

AttributeValue attribute_value(nb::handle given) {
  if (nb::isinstance<nb::int_>(given)) return nb::cast<std::int64_t>(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  if (nb::isinstance<nb::bytes>(given)) return string_of(given);
  if (!nb::isinstance<nb::list>(given)) return tensor_of(given);
  if (nb::len(given) == 0 || nb::isinstance<nb::int_>(given[0])) return nb::cast<Shape>(given);
  if (nb::isinstance<nb::float_>(given[0])) return nb::cast<std::vector<double>>(given);
  std::vector<std::string> strings;
  for (const nb::handle item : given) strings.push_back(string_of(item));
  return strings;
}

}  // namespace

nb::dict to_dict(const AttributeMap& attributes) {
  nb::dict entries;
  for (const auto& [name, value] : attributes)
    entries[to_str(name)] = std::visit(ToObject(), value);
  return entries;
}

AttributeMap attributes_of(const nb::dict& given) {
  AttributeMap attributes;
  for (const auto& [name, value] : given) {
    attributes.emplace(nb::cast<std::string>(name), attribute_value(value));
  }
  return attributes;
}

}  // namespace falconet::python
