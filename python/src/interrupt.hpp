#pragma once

#include "bindings.hpp"
#include "falconet/error.hpp"
#include "falconet/session.hpp"

namespace falconet::python {

/// While it lasts, a Ctrl-C that would raise KeyboardInterrupt on this thread cancels the session's
/// call too. Python runs its handlers only between bytecodes, and taking the GIL during a run to
/// ask for them could deadlock with a thread that forks. So this puts a handler before Python's.
class CancelOnInterrupt {
 public:
  /// Needs the GIL.
  explicit CancelOnInterrupt(Session& session);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();

 private:
  bool is_installed_ = false;
};

/// Notes which thread handles signals. Call it at import.
void prepare_for_interrupts();

/// Does work on the session without the GIL, and lets Ctrl-C end it.
template <class Work>
auto interruptibly(Session& session, const Work& work) {
  try {
    const CancelOnInterrupt cancel(session);
    return without_gil(work);
  } catch (const Error&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
}

}  // namespace falconet::python
