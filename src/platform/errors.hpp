#pragma once

#include <string>
#include <system_error>

namespace falconet::platform {

/// The error's message in UTF-8. On Windows, `error.message()` is in the program's code page.
std::string message_of(const std::error_code& error);

}  // namespace falconet::platform
