#include "platform/internal/own_binary.hpp"

#include "platform/build_id.hpp"
#include "platform/windows/win32.hpp"

/// The linker defines this at the start of each library and program.
extern "C" IMAGE_DOS_HEADER __ImageBase;

namespace falconet::platform {

std::span<const std::byte> build_id() {
  const auto* base = reinterpret_cast<const std::byte*>(&__ImageBase);
  const auto& headers = *reinterpret_cast<const IMAGE_NT_HEADERS*>(base + __ImageBase.e_lfanew);
  const IMAGE_DATA_DIRECTORY& debug =
      headers.OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_DEBUG];
  const std::span entries(
      reinterpret_cast<const IMAGE_DEBUG_DIRECTORY*>(base + debug.VirtualAddress),
      debug.Size / sizeof(IMAGE_DEBUG_DIRECTORY));
  for (const IMAGE_DEBUG_DIRECTORY& entry : entries) {
    if (entry.Type == IMAGE_DEBUG_TYPE_CODEVIEW && entry.AddressOfRawData != 0)
      return {base + entry.AddressOfRawData, entry.SizeOfData};
  }
  // This holds the time of linking or, in a reproducible build, a hash of the file.
  return std::as_bytes(std::span(&headers.FileHeader, 1));
}

std::filesystem::path own_binary_path() {
  constexpr DWORD longest_path = 32'768;
  std::wstring name(longest_path, 0);
  name.resize(
      GetModuleFileNameW(reinterpret_cast<HMODULE>(&__ImageBase), name.data(), longest_path));
  return name;
}

}  // namespace falconet::platform
