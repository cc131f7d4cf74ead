#include "interrupt.hpp"

#include <atomic>
#include <csignal>
#include <thread>

namespace falconet::python {
namespace {

// These references are never given up, as they would be after Python has ended.
nb::handle current_handler;
nb::handle default_handler;
unsigned long main_thread = 0;

struct sigaction pythons_action;
std::atomic<Cancellable*> running = nullptr;
std::atomic<int> active_handlers = 0;

void on_interrupt(int signal) {
  ++active_handlers;
  pythons_action.sa_handler(signal);
  if (const Cancellable* target = running) target->cancel();
  --active_handlers;
}

bool is_plain_function(const struct sigaction& action) {
  return (action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != SIG_DFL &&
         action.sa_handler != SIG_IGN;
}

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
      !current_handler(SIGINT).is(default_handler)) {
    return;
  }
  sigaction(SIGINT, nullptr, &pythons_action);
  if (!is_plain_function(pythons_action)) return;
  struct sigaction ours = pythons_action;
  ours.sa_handler = on_interrupt;
  running = &target;
  sigaction(SIGINT, &ours, nullptr);
  is_installed_ = true;
}

CancelOnInterrupt::~CancelOnInterrupt() {
  if (!is_installed_) return;
  sigaction(SIGINT, &pythons_action, nullptr);
  running = nullptr;
  // A handler on another thread may still be using the session.
  while (active_handlers > 0) std::this_thread::yield();
}

}  // namespace falconet::python
