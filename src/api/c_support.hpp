#pragma once

// What the functions of the C API share: turning exceptions into statuses, and checking arguments.

#include <algorithm>

#include "base/error.hpp"
#include "base/sizes.hpp"
#include "falconet/falconet.h"

namespace falconet {

inline thread_local std::string last_error;

inline falconet_status failure(falconet_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

/// No exception may reach a C caller.
template <class Work>
falconet_status status_of(const Work& work) noexcept {
  try {
    work();
    return FALCONET_OK;
  } catch (const Error& error) {
    return failure(1 + static_cast<int>(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return failure(FALCONET_LIMIT, "memory ran out");
  } catch (const std::exception& error) {
    return failure(FALCONET_INTERNAL, error.what());
  }
}

template <class... Args>
void expect(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) fail(Error::Kind::invalid_argument, pattern, arguments...);
}

template <class T>
T* not_null(T* pointer, const char* name) {
  expect(pointer != nullptr, "`{}` is null", name);
  return pointer;
}

inline std::span<const int64_t> checked_shape(const falconet_tensor& tensor,
                                              const std::string& name) {
  expect(falconet_dtype_size(tensor.dtype) != 0, "the dtype of '{}' is {}, which names no type",
         name, tensor.dtype);
  expect(tensor.rank >= 0 && tensor.rank <= max_rank, "the rank of '{}' is {}, but must be 0 to {}",
         name, tensor.rank, max_rank);
  expect(tensor.rank == 0 || tensor.shape != nullptr, "the shape of '{}' is null", name);
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

/// Makes `view` a view of the caller's tensor. Allocates only if its type or shape is new.
inline void bind_view(Tensor& view, const falconet_tensor& tensor, const std::string& name) {
  const std::span<const int64_t> shape = checked_shape(tensor, name);
  const auto dtype = static_cast<DType>(tensor.dtype);
  if (view && view.dtype() == dtype && std::ranges::equal(view.shape(), shape)) {
    view.rebind(tensor.data);
  } else {
    view = Tensor::view(tensor.data, dtype, Shape(shape.begin(), shape.end()));
  }
  expect(view.byte_size() <= tensor.byte_size, "'{}' is {}{} and needs {} bytes, but has {}", name,
         dtype, view.shape(), view.byte_size(), tensor.byte_size);
}

}  // namespace falconet
