#pragma once

// Names, labels and paths come from files that anyone may have written. On a terminal, some
// characters in them could move the cursor, forge a line or reorder the text around them.

#include <string>
#include <string_view>

namespace falconet::cli {

/// Escapes the text for a terminal. ASCII control characters and bytes that aren't UTF-8 become
/// escapes such as "\x1b". C1 controls, bidirectional controls and Unicode's line separators become
/// escapes such as "\u202e". A backslash isn't escaped, so a second call changes nothing.
std::string visible(std::string_view text);

/// Escapes the same characters within JSON text, using JSON's own escapes, so that the value that
/// it encodes doesn't change.
std::string visible_json(std::string_view json);

}  // namespace falconet::cli
