#pragma once

// The extension module falconet._core. It is private: the package's Python classes wrap it.

#include <nanobind/nanobind.h>

#include <string_view>
#include <vector>

#include "falconet/error.hpp"
#include "falconet/model.hpp"
#include "gil.hpp"
#include "platform/paths.hpp"

namespace falconet::python {

void bind_buffers(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_custom(nb::module_& module);
void bind_debug(nb::module_& module);
void bind_decoder(nb::module_& module);
void bind_file_details(nb::module_& module);
void bind_model(nb::module_& module);
void bind_quantise(nb::module_& module);
void bind_quantiser(nb::module_& module);
void bind_session(nb::module_& module);
void bind_trainer(nb::module_& module);
void bind_vision(nb::module_& module);

/// Hands a notice to the logger "falconet". The library calls it within `without_gil`.
void log(std::string_view message);

/// The kind that falconet.Error names so, or `invalid_argument` if there is none.
Error::Kind error_kind_named(std::string_view name);

/// `given` is the package's Limits.
Limits limits_of(nb::handle given);

/// A tuple of fields for each TensorInfo, from which the package makes its own class of that name.
nb::list describe(const std::vector<TensorInfo>& infos);

/// Decodes text from a model's file. Bytes that aren't UTF-8 become backslash escapes.
nb::str to_str(std::string_view text);

/// Sets `field` from the attribute of that name, or throws an Error that names it.
template <class Field>
void read_option(nb::handle options, const char* name, Field& field) {
  if (!nb::try_cast(options.attr(name), field)) {
    throw Error(Error::Kind::invalid_argument,
                std::string("`") + name + "` is of the wrong type, or is out of range");
  }
}

/// `encoded` is what `os.fsencode` gave.
inline std::filesystem::path path_of(nb::handle encoded) {
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  return path_from_utf8({bytes.c_str(), bytes.size()});
}

/// A tuple of what `convert` gives for each item.
template <class Items, class Convert>
nb::tuple tuple_of(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return nb::tuple(list);
}

/// A tuple of what `to_str` gives for each text.
inline nb::tuple to_strs(const std::vector<std::string>& texts) { return tuple_of(texts, to_str); }

template <class Number>
nb::tuple to_tuple(const std::vector<Number>& numbers) {
  return tuple_of(numbers, [](Number number) { return number; });
}

}  // namespace falconet::python
