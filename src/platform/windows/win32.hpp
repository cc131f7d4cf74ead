#pragma once

// Windows's interface, and conversions to and from its types.

#include <windows.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

namespace falconet::platform {

/// Ill-formed text is mended with U+FFFD.
std::wstring widened(std::string_view utf8);
std::string narrowed(std::wstring_view utf16);

/// Why the thread's latest call of Windows failed.
inline std::error_code last_error_code() {
  return {static_cast<int>(GetLastError()), std::system_category()};
}

/// The portable headers hold a handle as an integer. INVALID_HANDLE_VALUE is then -1.
inline std::intptr_t as_integer(HANDLE handle) { return reinterpret_cast<std::intptr_t>(handle); }
// NOLINTNEXTLINE(performance-no-int-to-ptr): a handle is no address.
inline HANDLE as_handle(std::intptr_t integer) { return reinterpret_cast<HANDLE>(integer); }

/// Lets others do to an open file all that they could on a POSIX system.
constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// The most bytes to read or write in one call. Network drives refuse much larger transfers.
constexpr std::size_t largest_transfer = 16 << 20;

/// Maps the first `size` bytes of a file, until UnmapViewOfFile. Returns null on failure.
void* map_view(HANDLE file, std::size_t size, bool is_writable);

}  // namespace falconet::platform
