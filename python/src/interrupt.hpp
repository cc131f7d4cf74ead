#pragma once

#include "bindings.hpp"
#include "falconet/decoder.hpp"
#include "falconet/error.hpp"
#include "falconet/session.hpp"

namespace falconet::python {

/// What Ctrl-C cancels: a session's or decoder's call, or one with a SessionOptions::cancel_flag.
class Cancellable {
 public:
  explicit Cancellable(Session& session) : session_(&session) {}
  explicit Cancellable(Decoder& decoder) : decoder_(&decoder) {}
  explicit Cancellable(std::atomic<bool>& flag) : flag_(&flag) {}

  /// A signal handler may call this.
  void cancel() const noexcept {
    if (session_ != nullptr) session_->cancel();
    if (decoder_ != nullptr) decoder_->cancel();
    if (flag_ != nullptr) *flag_ = true;
  }

 private:
  Session* session_ = nullptr;
  Decoder* decoder_ = nullptr;
  std::atomic<bool>* flag_ = nullptr;
};

/// While it lasts, a Ctrl-C that would raise KeyboardInterrupt on this thread cancels the session's
/// call too. Python runs its handlers only between bytecodes, and taking the GIL during a run to
/// ask for them could deadlock with a thread that forks. So this puts a handler before Python's.
class CancelOnInterrupt {
 public:
  /// Needs the GIL.
  explicit CancelOnInterrupt(Cancellable& target);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();

 private:
  bool is_installed_ = false;
};

/// Notes which thread handles signals. Call it at import.
void prepare_for_interrupts();

/// Calls `work` without the GIL, and lets Ctrl-C end it through a Session, Decoder or cancel flag.
template <class Target, class Work>
auto interruptibly(Target& session_or_flag, const Work& work) {
  try {
    Cancellable target(session_or_flag);
    const CancelOnInterrupt cancel(target);
    return without_gil(work);
  } catch (const Error&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
}

}  // namespace falconet::python
