#pragma once

// Names, labels and paths come from files that anyone may have written. On a terminal, some
// characters in them could move the cursor, forge a line or reorder the text around them.

#include <string>
#include <string_view>

namespace falconet::cli {

/// The text with "\x1b" and the like for ASCII's control characters and for bytes that aren't
/// UTF-8, and with "\u202e" and the like for C1 controls, bidirectional controls and Unicode's line
/// separators. A backslash stays as it is, so a second call changes nothing.
std::string visible(std::string_view text);

/// The same JSON value, with JSON's own escapes for those of these characters that JSON doesn't
/// require to be escaped.
std::string visible_json(std::string_view json);

}  // namespace falconet::cli
