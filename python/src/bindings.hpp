#pragma once

// The extension module falconet._core. It is private: the package's Python classes wrap it.

#include <nanobind/nanobind.h>

#include <string_view>

namespace falconet::python {

namespace nb = nanobind;

void bind_model(nb::module_& module);
void bind_session(nb::module_& module);

/// Text that came from a model's file, and so may not be UTF-8.
nb::str to_str(std::string_view text);

/// Spans a call into the library: releases the GIL, and makes `os.fork` wait, so that a child never
/// inherits a lock or a half-written state from a thread that it doesn't have.
class LibraryCall {
 public:
  LibraryCall();
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();

  /// Installs the hooks around `os.fork`.
  static void watch_forks();

 private:
  nb::gil_scoped_release released_;
};

}  // namespace falconet::python
