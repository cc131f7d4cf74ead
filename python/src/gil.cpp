#include "gil.hpp"

#include <chrono>
#include <thread>

namespace falconet::python {
namespace {

/// This thread's state, while it has given up the GIL. Asking Python for it, as PyGILState_Ensure
/// does, would crash once the interpreter is gone.
thread_local PyThreadState* saved_state = nullptr;

/// How many GilReleased objects this thread has, and whether it is about to fork.
thread_local int release_depth = 0;
thread_local bool is_forking = false;
/// How many threads are in each of those states. The GIL guards them.
int releasing_threads = 0;
int forking_threads = 0;

/// Calls functions of Python's C API, which throw nothing, so only pthread_exit unwinds this frame.
/// If it were inlined into a destructor, the compiler could terminate without running the guard.
template <class Call>
[[gnu::noinline]] void sleep_if_thread_is_ended(const Call& call) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      if (has_returned) return;
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  call();
  guard.has_returned = true;
}

template <class Call>
nb::object result_of(const Call& call) {
  PyObject* result = nullptr;
  sleep_if_thread_is_ended([&] { result = call(); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void release_gil() { saved_state = PyEval_SaveThread(); }

void take_gil() {
  sleep_if_thread_is_ended([] { PyEval_RestoreThread(saved_state); });
  saved_state = nullptr;
}

void let_others_run() {
  release_gil();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  take_gil();
}

}  // namespace

GilReleased::GilReleased() {
  if (release_depth == 0) {
    while (forking_threads > 0 && !is_forking) let_others_run();
    ++releasing_threads;
  }
  ++release_depth;
  release_gil();
}

GilReleased::~GilReleased() {
  take_gil();
  if (--release_depth == 0) --releasing_threads;
}

GilRetaken::GilRetaken() { take_gil(); }
GilRetaken::~GilRetaken() { release_gil(); }

GilHeld::GilHeld() : is_retaken_(saved_state != nullptr) {
  if (is_retaken_) {
    take_gil();
  } else {
    sleep_if_thread_is_ended([&] { state_ = PyGILState_Ensure(); });
  }
}

GilHeld::~GilHeld() { is_retaken_ ? release_gil() : PyGILState_Release(state_); }

void before_fork() {
  is_forking = true;
  ++forking_threads;
  while (releasing_threads > (release_depth > 0 ? 1 : 0)) let_others_run();
}

void after_fork(bool is_child) {
  is_forking = false;
  forking_threads = is_child ? 0 : forking_threads - 1;
}

nb::object import_module(const char* name) {
  return result_of([&] { return PyImport_ImportModule(name); });
}

nb::object attribute_of(nb::handle object, const char* name) {
  return result_of([&] { return PyObject_GetAttrString(object.ptr(), name); });
}

nb::object call(nb::handle function, const nb::tuple& arguments) {
  return result_of([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
}

}  // namespace falconet::python
