#pragma once

// Conversions between NumPy arrays and Tensors. Only arrays.cpp uses NumPy's C API.

#include <nanobind/nanobind.h>

#include "falconet/tensor.hpp"

namespace falconet::python {

namespace nb = nanobind;

/// Call once, before anything else here.
void import_numpy();

/// The numpy.dtype for a DType.
nb::handle to_numpy(DType dtype);

/// The DType of a numpy.dtype. Throws Error if there is none.
DType from_numpy(nb::handle dtype);

/// Whether `object` is a row-major array of this type, which `view_of` can therefore take.
bool is_dense(nb::handle object, DType dtype, bool writable = false);
Tensor view_of(nb::handle array, DType dtype);

/// Views of arrays that the package has already made row-major and native-endian, and that it keeps
/// alive. None gives a tensor without storage.
Tensor tensor_of(nb::handle array);
std::vector<Tensor> tensors_of(const nb::list& arrays);

/// An array that shares the tensor's elements and keeps them alive.
nb::object to_array(Tensor tensor);

/// A read-only array of uint8 over memory that `owner` keeps alive.
nb::object to_array(std::span<const std::byte> bytes, nb::object owner);

/// An array over a DLPack object's memory. Unlike numpy.from_dlpack, it takes bfloat16.
nb::object from_dlpack(nb::handle object);

}  // namespace falconet::python
