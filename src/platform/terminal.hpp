#pragma once

// Facts about the terminal on standard error, where the command shows its progress.

#include <cstddef>

namespace falconet::platform {

bool stderr_is_terminal();

/// Whether it is a terminal that understands escape sequences, as a "dumb" one doesn't.
bool stderr_takes_escape_sequences();

/// The terminal's width in columns, or 80 if that is unknown.
std::size_t terminal_width();

}  // namespace falconet::platform
