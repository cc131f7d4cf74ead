#pragma once

#include "bindings.hpp"
#include "falconet/buffers.hpp"

namespace falconet::python {

/// The base of the package's BufferView. `owner` keeps the memory alive, and is declared first so
/// that it outlasts the registration.
struct BoundBufferView {
  nb::object owner;
  BufferView view;
};

}  // namespace falconet::python
