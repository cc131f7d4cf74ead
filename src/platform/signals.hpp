#pragma once

// Handling of Ctrl-C and of requests to terminate. The command and the Python module use this. The
// library itself never installs a signal handler.

namespace falconet::platform {

/// From now on, SIGINT and SIGTERM are only recorded, so that the program can stop when it suits.
/// On Windows, Ctrl-C counts as the first, and Ctrl-Break or closing the console as the second.
void defer_stop_signals();

/// The number of the signal that has been recorded, or 0 if none has arrived.
int pending_stop_signal();

/// Ends the process as that signal would have, so that its parent sees the cause.
[[noreturn]] void exit_by_signal(int number);

/// The number of SIGINT, which Ctrl-C sends.
int interrupt_signal();

/// Makes SIGINT call its present handler and then `hook`, which must be safe in a signal handler.
/// There can be one hook at a time. Returns false, and changes nothing, unless the present handler
/// is an ordinary function.
bool add_interrupt_hook(void (*hook)());

/// Restores the earlier handler, and waits until no thread is still within the hook.
void remove_interrupt_hook();

}  // namespace falconet::platform
