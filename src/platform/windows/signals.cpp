#include "platform/signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include "platform/windows/win32.hpp"

namespace falconet::platform {
namespace {

// Windows starts a thread for each event of the console, so its handlers may lock and wait.
std::atomic<int> recorded_event = 0;
std::mutex hook_mutex;
void (*ctrl_c_hook)() = nullptr;

BOOL WINAPI record_event(DWORD event) {
  recorded_event = event == CTRL_C_EVENT ? SIGINT : SIGTERM;
  // If the console is closing, returning would end the process at once. It has a few seconds.
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
  return TRUE;
}

BOOL WINAPI raise_and_call_hook(DWORD event) {
  const std::scoped_lock lock(hook_mutex);
  if (event != CTRL_C_EVENT || ctrl_c_hook == nullptr) return FALSE;
  std::raise(SIGINT);
  ctrl_c_hook();
  return TRUE;
}

void set_hook(void (*hook)()) {
  SetConsoleCtrlHandler(raise_and_call_hook, hook != nullptr);
  const std::scoped_lock lock(hook_mutex);
  ctrl_c_hook = hook;
}

}  // namespace

void defer_stop_signals() { SetConsoleCtrlHandler(record_event, TRUE); }

int pending_stop_signal() { return recorded_event; }

// A program that any of the console's events has ended has this one status.
void exit_by_signal(int /*number*/) { std::exit(static_cast<int>(STATUS_CONTROL_C_EXIT)); }

int interrupt_signal() { return SIGINT; }

bool add_interrupt_hook(void (*hook)()) {
  const auto handler = std::signal(SIGINT, SIG_GET);
  if (handler == SIG_DFL || handler == SIG_IGN || handler == SIG_ERR) return false;
  set_hook(hook);
  return true;
}

void remove_interrupt_hook() { set_hook(nullptr); }

}  // namespace falconet::platform
