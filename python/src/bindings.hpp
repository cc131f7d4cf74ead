#pragma once

// The extension module falconet._core. It is private: the package's Python classes wrap it.

#include <nanobind/nanobind.h>

#include <string_view>
#include <vector>

#include "falconet/tensor.hpp"
#include "gil.hpp"

namespace falconet::python {

void bind_builder(nb::module_& module);
void bind_model(nb::module_& module);
void bind_quantise(nb::module_& module);
void bind_session(nb::module_& module);
void bind_trainer(nb::module_& module);

/// Hands a notice to the logger "falconet". The library calls it within `without_gil`.
void log(std::string_view message);

/// The fields of each TensorInfo, from which the package makes its own.
nb::list describe(const std::vector<TensorInfo>& infos);

/// Text that came from a model's file, and so may not be UTF-8.
nb::str to_str(std::string_view text);

}  // namespace falconet::python
