// Conversions between Falconet's UTF-8 and Windows's UTF-16.

#include <iterator>

#include "platform/errors.hpp"
#include "platform/paths.hpp"
#include "platform/windows/win32.hpp"

namespace falconet {

// Neither conversion lengthens its text by more than the room that it is given here.

std::wstring platform::widened(std::string_view utf8) {
  std::wstring wide(utf8.size(), 0);
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), static_cast<int>(utf8.size()),
                                  wide.data(), static_cast<int>(wide.size())));
  return wide;
}

std::string platform::narrowed(std::wstring_view utf16) {
  std::string narrow(3 * utf16.size(), 0);
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, utf16.data(), static_cast<int>(utf16.size()),
                                    narrow.data(), static_cast<int>(narrow.size()), nullptr,
                                    nullptr));
  return narrow;
}

std::filesystem::path path_from_utf8(std::string_view text) { return platform::widened(text); }

std::string to_utf8(const std::filesystem::path& path) { return platform::narrowed(path.native()); }

std::string platform::message_of(const std::error_code& error) {
  if (error.category() != std::system_category()) return error.message();
  wchar_t letters[1024];
  const DWORD length =
      FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                     error.value(), 0, letters, std::size(letters), nullptr);
  const std::string message = narrowed({letters, length});
  if (message.empty()) return "error " + std::to_string(error.value()) + " of Windows";
  // The message goes into a sentence of the caller's.
  return message.substr(0, message.find_last_not_of(". \r\n") + 1);
}

}  // namespace falconet
