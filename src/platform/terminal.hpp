#pragma once

// The command's standard streams, and the terminal on standard error, where it shows its progress.

#include <cstddef>

namespace falconet::platform {

/// A program calls this first. On Windows, it makes the standard streams binary and the console
/// UTF-8, and throws unless the program's manifest has made UTF-8 its code page. See utf8.manifest.
void prepare_standard_streams();

bool stderr_is_terminal();

/// Whether it is a terminal that understands escape sequences, as a "dumb" one doesn't.
bool stderr_takes_escape_sequences();

/// The terminal's width in columns, or 80 if that is unknown.
std::size_t terminal_width();

}  // namespace falconet::platform
