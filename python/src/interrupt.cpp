#include "interrupt.hpp"

#include <atomic>

#include "platform/signals.hpp"

namespace falconet::python {
namespace {

// These references are never given up, as they would be after Python has ended.
nb::handle current_handler;
nb::handle default_handler;
unsigned long main_thread = 0;

std::atomic<Cancellable*> running = nullptr;

void cancel_running_session() { running.load()->cancel(); }

}  // namespace

void prepare_for_interrupts() {
  // The module `signal` wraps these in enums, which would double the cost of a call.
  const nb::module_ signals = nb::module_::import_("_signal");
  current_handler = nb::object(signals.attr("getsignal")).release();
  default_handler = nb::object(signals.attr("default_int_handler")).release();
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
}

CancelOnInterrupt::CancelOnInterrupt(Cancellable& target) {
  // A handler of the application's own may want the run to finish. A log may call another session.
  if (PyThread_get_thread_ident() != main_thread || running != nullptr ||
      !current_handler(platform::interrupt_signal()).is(default_handler)) {
    return;
  }
  running = &target;
  is_installed_ = platform::add_interrupt_hook(cancel_running_session);
  if (!is_installed_) running = nullptr;
}

CancelOnInterrupt::~CancelOnInterrupt() {
  if (!is_installed_) return;
  platform::remove_interrupt_hook();
  running = nullptr;
}

}  // namespace falconet::python
