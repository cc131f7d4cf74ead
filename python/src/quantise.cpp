// The functions behind falconet.quantise and falconet.dequantise, which make their arrays dense.

#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "falconet/error.hpp"

namespace falconet::python {
namespace {

/// `given` is the package's Quantisation.
Quantisation read_quantisation(nb::handle given) {
  Quantisation quantisation;
  if (!nb::try_cast(given.attr("scales"), quantisation.scales) ||
      !nb::try_cast(given.attr("zero_points"), quantisation.zero_points) ||
      !nb::try_cast(given.attr("axis"), quantisation.axis)) {
    throw Error(Error::Kind::invalid_argument,
                "a Quantisation needs a sequence of scales, a sequence of int32 zero points, and "
                "an integer axis");
  }
  return quantisation;
}

nb::object quantise_array(nb::handle array, nb::handle dtype, nb::handle given) {
  const Tensor values = view_of(array, DType::float32);
  const DType target = from_numpy(dtype);
  const Quantisation quantisation = read_quantisation(given);
  return to_array(without_gil([&] { return quantise(values, target, quantisation); }));
}

nb::object dequantise_array(nb::handle array, nb::handle given) {
  const Tensor stored = view_of(array, from_numpy(array.attr("dtype")));
  const Quantisation quantisation = read_quantisation(given);
  return to_array(without_gil([&] { return dequantise(stored, quantisation); }));
}

}  // namespace

void bind_quantise(nb::module_& module) {
  module.def("quantise", quantise_array);
  module.def("dequantise", dequantise_array);
}

}  // namespace falconet::python
