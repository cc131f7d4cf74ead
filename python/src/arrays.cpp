#include "arrays.hpp"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

#include "falconet/error.hpp"
#include "gil.hpp"

namespace falconet::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// In the order of DType.
constexpr std::array dlpack_codes{Code::Float, Code::Float, Code::Bfloat, Code::Float,  Code::Bool,
                                  Code::Int,   Code::UInt,  Code::Int,    Code::UInt,   Code::Int,
                                  Code::UInt,  Code::Int,   Code::UInt,   Code::Complex};

PyArray_Descr* descriptor(DType dtype) {
  return reinterpret_cast<PyArray_Descr*>(to_numpy(dtype).ptr());
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// An array over `data`, which `owner` keeps alive. `strides` count bytes, and null means dense.
template <class Owner>
nb::object wrap(Owner owner, void* data, DType dtype, const Shape& shape, const Shape* strides,
                int flags) {
  const std::vector<npy_intp> extents(shape.begin(), shape.end());
  std::vector<npy_intp> steps;
  if (strides != nullptr) steps.assign(strides->begin(), strides->end());
  nb::capsule base(new Owner(std::move(owner)),
                   [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  to_numpy(dtype).inc_ref();
  nb::object array = nb::steal(PyArray_NewFromDescr(
      &PyArray_Type, descriptor(dtype), static_cast<int>(extents.size()), extents.data(),
      steps.empty() ? nullptr : steps.data(), data, flags, nullptr));
  if (!array.is_valid() || PyArray_SetBaseObject(as_array(array), base.release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

template <class Array>
nb::object wrap_dlpack(const Array& source, int flags) {
  const nb::dlpack::dtype type = source.dtype();
  for (size_t i = 0; i < dlpack_codes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    const auto size = static_cast<std::int64_t>(size_of(dtype));
    if (Code{type.code} != dlpack_codes[i] || type.bits != 8 * size || type.lanes != 1) continue;
    const Shape shape(source.shape_ptr(), source.shape_ptr() + source.ndim());
    Shape strides(source.stride_ptr(), source.stride_ptr() + source.ndim());
    for (std::int64_t& stride : strides) stride *= size;
    // An empty tensor may have no address, and NumPy then allocates.
    void* data = const_cast<void*>(static_cast<const void*>(source.data()));
    return wrap(source, data, dtype, shape, &strides, data != nullptr ? flags : 0);
  }
  throw Error(Error::Kind::invalid_argument,
              "Falconet has no tensors of this DLPack object's element type");
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

nb::handle to_numpy(DType dtype) {
  // Filled as needed, so that only a model with bfloat16 pays for importing ml_dtypes.
  static std::array<nb::handle, dlpack_codes.size()> known;
  nb::handle& entry = known.at(static_cast<size_t>(dtype));
  if (!entry.is_valid()) {
    if (dtype == DType::bfloat16) import_module("ml_dtypes");
    const std::string_view name = name_of(dtype);
    entry =
        call_method(import_module("numpy"), "dtype", nb::str(name.data(), name.size())).release();
  }
  return entry;
}

DType from_numpy(nb::handle dtype) {
  const std::string name = nb::str(attribute_of(dtype, "name")).c_str();
  for (size_t i = 0; i < dlpack_codes.size(); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  throw Error(Error::Kind::invalid_argument, "Falconet has no tensors of " + name);
}

bool is_dense(nb::handle object, DType dtype, bool writable) {
  if (!PyArray_Check(object.ptr())) return false;
  const PyArrayObject* array = as_array(object);
  return PyArray_IS_C_CONTIGUOUS(array) && (!writable || PyArray_ISWRITEABLE(array)) &&
         PyArray_EquivTypes(PyArray_DESCR(array), descriptor(dtype)) != 0;
}

Tensor view_of(nb::handle array, DType dtype) {
  const PyArrayObject* source = as_array(array);
  const npy_intp* extents = PyArray_DIMS(source);
  return Tensor::view(PyArray_DATA(source), dtype, Shape(extents, extents + PyArray_NDIM(source)));
}

Tensor tensor_of(nb::handle array) {
  return array.is_none() ? Tensor() : view_of(array, from_numpy(array.attr("dtype")));
}

std::vector<Tensor> tensors_of(const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(tensor_of(array));
  return tensors;
}

nb::object to_array(Tensor tensor) {
  return wrap(tensor, tensor.data(), tensor.dtype(), tensor.shape(), nullptr, NPY_ARRAY_WRITEABLE);
}

nb::object to_array(std::span<const std::byte> bytes, nb::object owner) {
  auto* data = const_cast<std::byte*>(bytes.data());
  return wrap(std::move(owner), data, DType::uint8, {std::ssize(bytes)}, nullptr, 0);
}

nb::object from_dlpack(nb::handle object) {
  if (nb::ndarray<nb::device::cpu> writable; nb::try_cast(object, writable, false)) {
    return wrap_dlpack(writable, NPY_ARRAY_WRITEABLE);
  }
  if (nb::ndarray<nb::device::cpu, nb::ro> read_only; nb::try_cast(object, read_only, false)) {
    return wrap_dlpack(read_only, 0);
  }
  throw Error(Error::Kind::invalid_argument,
              "the object won't share its memory through DLPack: it must be on the CPU and need "
              "no gradient, which in PyTorch is `x.detach().cpu()`");
}

}  // namespace falconet::python
