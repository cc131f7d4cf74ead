#pragma once

// What the functions of the C API share: turning exceptions into statuses, and checking arguments.

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/sizes.hpp"
#include "falconet/falconet.h"
#include "falconet/falconet.hpp"

struct falconet_model {
  falconet::Model model;
};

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

/// The reverse: calls an application's C function, and throws Error unless it returns FALCONET_OK.
template <class Function>
void call_c(const Function& function) {
  // An earlier failure's message must neither pass for this one's nor be lost.
  std::string earlier = std::exchange(last_error, {});
  const falconet_status status = function();
  if (status == FALCONET_OK) {
    last_error = std::move(earlier);
    return;
  }
  const bool is_kind = status > FALCONET_OK && status <= FALCONET_CANCELLED;
  throw Error(is_kind ? static_cast<Error::Kind>(status - 1) : Error::Kind::invalid_argument,
              last_error.empty() ? text("it returned the status {}", status) : last_error);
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

/// Copies an options struct from a program that may have been built with another release. Fields
/// that the program lacks are zero, and fields that this release lacks must be zero.
template <class Options>
Options read_options(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  const size_t size = given->struct_size;
  expect(size >= sizeof size && size <= 4096 && size % alignof(Options) == 0,
         "the options' `struct_size` is {}: set it to their `sizeof`", size);
  const std::span bytes(reinterpret_cast<const char*>(given), size);
  const size_t known = std::min(size, sizeof options);
  if (!std::ranges::all_of(bytes.subspan(known), [](char byte) { return byte == 0; })) {
    unsupported("an option is set that Falconet {} lacks: install a later release", version());
  }
  std::memcpy(&options, given, known);
  return options;
}

/// `given` may be null.
ModelOptions model_options(const falconet_model_options* given);
SessionOptions session_options(const falconet_session_options* given);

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

inline falconet_tensor c_view_of(Tensor& tensor) {
  return {.dtype = static_cast<int>(tensor.dtype()),
          .rank = static_cast<int>(tensor.shape().size()),
          .shape = tensor.shape().data(),
          .data = tensor.data(),
          .byte_size = tensor.byte_size()};
}

inline std::vector<std::string> read_names(const char* const* names, size_t count,
                                           const char* role) {
  std::vector<std::string> result;
  for (size_t i = 0; i < count; ++i) result.emplace_back(not_null(not_null(names, role)[i], role));
  return result;
}

}  // namespace falconet
