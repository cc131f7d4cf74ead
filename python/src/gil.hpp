#pragma once

// Giving up the GIL, and taking it back.
//
// Once the interpreter is exiting, Python before 3.14 calls pthread_exit on any other thread that
// asks for the GIL. That would unwind C++ frames, whose destructors touch Python's objects, and end
// in std::terminate. The functions here make such a thread sleep until the process ends instead, as
// 3.14 does. Python code may give up the GIL at any moment, so it too must be called through them.

#include <nanobind/nanobind.h>

namespace falconet::python {

namespace nb = nanobind;

/// Releases the GIL for its lifetime.
class GilReleased {
 public:
  GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();
};

/// Holds the GIL for its lifetime. It is for a callback on a thread that is within a GilReleased.
class GilRetaken {
 public:
  GilRetaken();
  GilRetaken(const GilRetaken&) = delete;
  GilRetaken& operator=(const GilRetaken&) = delete;
  ~GilRetaken();
};

/// Holds the GIL for its lifetime, whether or not the thread held it already.
class GilHeld {
 public:
  GilHeld();
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld();

 private:
  bool is_retaken_;
  PyGILState_STATE state_{};
};

/// For `os.register_at_fork`. The first waits, without the GIL, until no other thread is within a
/// GilReleased, and keeps them out until the second.
void before_fork();
void after_fork(bool is_child);

template <class Work>
auto without_gil(const Work& work) {
  const GilReleased released;
  return work();
}

/// Each throws nb::python_error if Python raises an exception.
nb::object import_module(const char* name);
nb::object attribute_of(nb::handle object, const char* name);
nb::object call(nb::handle function, const nb::tuple& arguments);

template <class... Arguments>
nb::object call_method(nb::handle object, const char* name, const Arguments&... arguments) {
  return call(attribute_of(object, name), nb::make_tuple(arguments...));
}

}  // namespace falconet::python
