#include "platform/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <string_view>

#include "platform/process.hpp"

namespace falconet::platform {

// Streams carry bytes as they are, and the user chooses the terminal's encoding.
void prepare_standard_streams() {}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

bool stderr_takes_escape_sequences() {
  const char* kind = environment_variable("TERM");
  return stderr_is_terminal() && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace falconet::platform
