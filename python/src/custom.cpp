// Binds the registration of custom operators. The functions that it is given are the package's
// wrappers, which take and return plain tuples, lists and dense arrays.

#include "falconet/custom.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "attributes.hpp"
#include "falconet/error.hpp"

namespace falconet::python {
namespace {

/// Calls `work` with the GIL, and turns a Python exception into an Error, which can cross the
/// library.
template <class Work>
auto in_python(const Work& work) {
  const GilHeld gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();  // It is raised again once the library has returned.
      throw Error(Error::Kind::cancelled, "it was interrupted");
    }
    const nb::object report =
        call_method(import_module("falconet._custom"), "describe_exception", error.value());
    const auto message = nb::cast<nb::bytes>(report[1]);
    throw Error(error_kind_named(nb::cast<std::string>(report[0])),
                std::string(message.c_str(), message.size()));
  }
}

/// The library may drop its last reference on any thread, without the GIL, and after Python has
/// ended. So a registered function is never released.
nb::handle immortal(nb::handle function) { return function.inc_ref(); }

nb::tuple layer_fields(const CustomLayer& layer) {
  const std::vector<std::byte>& options = layer.custom_options;
  return nb::make_tuple(to_str(layer.name), to_dict(layer.attributes),
                        nb::bytes(options.data(), options.size()), layer.output_count);
}

/// Python code may keep an array, so it gets a copy rather than a view of the session's memory.
nb::object copy_or_none(const Tensor& tensor) {
  return tensor ? to_array(tensor.clone()) : nb::none();
}

void register_python_composition(const std::string& name, nb::handle given) {
  register_composition(
      name, [function = immortal(given)](Builder& builder, const std::vector<Symbol>& inputs,
                                         const CustomLayer& layer) {
        return in_python([&] {
          nb::list symbols;
          for (const Symbol input : inputs) {
            symbols.append(input ? nb::cast(input, nb::rv_policy::copy) : nb::none());
          }
          const nb::tuple arguments =
              nb::make_tuple(nb::cast(std::move(builder)), symbols, layer_fields(layer));
          return nb::cast<std::vector<Symbol>>(call(function, arguments));
        });
      });
}

std::vector<TensorSpec> shapes_in_python(nb::handle function,
                                         const std::vector<std::optional<TensorSpec>>& inputs,
                                         const CustomLayer& layer) {
  return in_python([&] {
    nb::list specs;
    for (const std::optional<TensorSpec>& it : inputs) {
      specs.append(it ? nb::object(nb::make_tuple(to_tuple(it->shape), to_numpy(it->dtype),
                                                  copy_or_none(it->contents)))
                      : nb::none());
    }
    std::vector<TensorSpec> results;
    const nb::object answer = call(function, nb::make_tuple(specs, layer_fields(layer)));
    for (const nb::handle result : answer) {
      results.push_back({from_numpy(result[1]), nb::cast<Shape>(result[0])});
    }
    return results;
  });
}

void compute_in_python(nb::handle function, std::span<const Tensor> inputs,
                       std::span<Tensor> outputs, const CustomLayer& layer) {
  in_python([&] {
    nb::list arrays;
    for (const Tensor& input : inputs) arrays.append(copy_or_none(input));
    const nb::object results = call(function, nb::make_tuple(arrays, layer_fields(layer)));
    // The library checks each one's type and shape.
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = tensor_of(results[i]).clone();
  });
}

void register_python_callback(const std::string& name, nb::handle compute, nb::handle shapes,
                              std::vector<size_t> shape_inputs) {
  Callback callback{.compute = std::bind_front(compute_in_python, immortal(compute)),
                    .shape_inputs = std::move(shape_inputs)};
  if (!shapes.is_none()) callback.shapes = std::bind_front(shapes_in_python, immortal(shapes));
  register_callback(name, std::move(callback));
}

}  // namespace

void bind_custom(nb::module_& module) {
  module.def("register_composition", register_python_composition);
  module.def("register_callback", register_python_callback, nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
  module.def("unregister_operator", unregister_operator);
  module.def("load_operators",
             [](const nb::bytes& path) { load_operators(std::string(path.c_str(), path.size())); });
  module.def("before_fork", before_fork);
  module.def("after_fork", after_fork);
}

}  // namespace falconet::python
