#include "platform/signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace falconet::platform {
namespace {

// These are atomic because a handler may run on any thread.
std::atomic<int> recorded_signal = 0;
std::atomic<void (*)()> interrupt_hook = nullptr;
std::atomic<int> running_handlers = 0;

struct sigaction action_before_hook;

void record_signal(int number) { recorded_signal = number; }

void handle_stop_signals(void (*handler)(int)) {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, handler);
}

void call_handler_and_hook(int number) {
  ++running_handlers;
  action_before_hook.sa_handler(number);
  if (void (*hook)() = interrupt_hook) hook();
  --running_handlers;
}

bool is_ordinary_function(const struct sigaction& action) {
  return (action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != SIG_DFL &&
         action.sa_handler != SIG_IGN;
}

}  // namespace

void defer_stop_signals() { handle_stop_signals(record_signal); }

int pending_stop_signal() { return recorded_signal; }

void exit_by_signal(int number) {
  handle_stop_signals(SIG_DFL);
  std::raise(number);
  std::exit(128 + number);  // A container's first process outlives its own signal.
}

int interrupt_signal() { return SIGINT; }

bool add_interrupt_hook(void (*hook)()) {
  sigaction(SIGINT, nullptr, &action_before_hook);
  if (!is_ordinary_function(action_before_hook)) return false;
  struct sigaction action = action_before_hook;
  action.sa_handler = call_handler_and_hook;
  interrupt_hook = hook;
  sigaction(SIGINT, &action, nullptr);
  return true;
}

void remove_interrupt_hook() {
  sigaction(SIGINT, &action_before_hook, nullptr);
  interrupt_hook = nullptr;
  while (running_handlers > 0) std::this_thread::yield();
}

}  // namespace falconet::platform
