// How programs and libraries are loaded, by dyld.

#include <dlfcn.h>
#include <mach-o/loader.h>
#include <unistd.h>

#include "platform/build_id.hpp"
#include "platform/internal/own_binary.hpp"
#include "platform/posix/variant.hpp"
#include "platform/shared_library.hpp"

namespace falconet::platform {
namespace {

Dl_info own_image() {
  Dl_info image{};
  dladdr(reinterpret_cast<const void*>(&own_image), &image);
  return image;
}

}  // namespace

std::span<const std::byte> build_id() {
  const auto* header = static_cast<const mach_header_64*>(own_image().dli_fbase);
  if (header == nullptr) return {};
  const auto* at = reinterpret_cast<const std::byte*>(header + 1);
  for (uint32_t i = 0; i < header->ncmds; ++i) {
    const auto* command = reinterpret_cast<const load_command*>(at);
    if (command->cmd == LC_UUID)
      return std::as_bytes(std::span(reinterpret_cast<const uuid_command*>(at)->uuid));
    at += command->cmdsize;
  }
  return {};
}

std::filesystem::path own_binary_path() {
  const char* name = own_image().dli_fname;
  return name != nullptr && name[0] == '/' ? name : "";
}

bool has_raised_privileges() { return issetugid() != 0; }

bool is_static_program() { return false; }

bool blames_file_itself(std::string_view message, std::string_view /*file_name*/) {
  return message.find("Library not loaded") == message.npos &&
         message.find("ymbol not found") == message.npos;  // Its first letter has both cases.
}

// A reference names the library that defines it, so no other library's definition takes its place.
void* interposed_symbol(const char* /*name*/) { return nullptr; }

std::string SharedLibrary::file_name_of(std::string_view name) {
  return std::string("lib").append(name).append(".dylib");
}

}  // namespace falconet::platform
