#include "platform/terminal.hpp"

#include <fcntl.h>
#include <io.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "platform/windows/win32.hpp"

namespace falconet::platform {

void prepare_standard_streams() {
  if (GetACP() != CP_UTF8) {
    throw std::runtime_error(
        "this program needs UTF-8 as its code page, and so Windows 10 version 1903 or later");
  }
  for (std::FILE* stream : {stdin, stdout, stderr}) {
    if (_fileno(stream) >= 0) _setmode(_fileno(stream), _O_BINARY);
  }
  // The console outlives the program, so its code page is put back, also after Ctrl-C.
  static const UINT usual_code_page = GetConsoleOutputCP();
  if (!SetConsoleOutputCP(CP_UTF8)) return;
  std::atexit([] {
    std::fflush(stdout);
    SetConsoleOutputCP(usual_code_page);
  });
  SetConsoleCtrlHandler(
      [](DWORD /*event*/) -> BOOL {
        SetConsoleOutputCP(usual_code_page);
        return FALSE;
      },
      TRUE);
}

// `_isatty` would also accept NUL.
bool stderr_is_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode);
}

bool stderr_takes_escape_sequences() {
  // The classic console does so only once it is asked to.
  HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) &&
         SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

size_t terminal_width() {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(GetStdHandle(STD_ERROR_HANDLE), &screen)) return 80;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

}  // namespace falconet::platform
