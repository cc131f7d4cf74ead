// How programs and libraries are loaded, by glibc, musl or Android's bionic.

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "platform/posix/variant.hpp"
#include "platform/shared_library.hpp"

namespace falconet::platform {

bool has_raised_privileges() {
#if defined(__ANDROID__)
  // An app may have AT_SECURE from the zygote, though it has no more privileges than its own.
  return getuid() != geteuid() || getgid() != getegid();
#else
  return getauxval(AT_SECURE) != 0;
#endif
}

bool is_static_program() {
  if (getauxval(AT_BASE) != 0) return false;
  // That address of the loader is also 0 if the loader was run as a command. The first binary that
  // this visits is the program.
  const auto names_loader = [](dl_phdr_info* program, size_t /*size*/, void* /*data*/) {
    const std::span segments(program->dlpi_phdr, program->dlpi_phnum);
    return std::ranges::count(segments, PT_INTERP, &ElfW(Phdr)::p_type) > 0 ? 1 : -1;
  };
  return dl_iterate_phdr(names_loader, nullptr) != 1;
}

bool blames_file_itself(std::string_view message, std::string_view file_name) {
  const auto says = [&](const std::string& words) { return message.find(words) != message.npos; };
  const std::string file(file_name);
  // These are the wordings of glibc, musl and bionic.
  return message.starts_with(file) || says("Error loading shared library " + file + ":") ||
         says("library \"" + file + "\" not found") || says("failed: \"" + file + "\" ");
}

void* interposed_symbol(const char* name) { return dlsym(RTLD_DEFAULT, name); }

std::string SharedLibrary::file_name_of(std::string_view name) {
  return std::string("lib").append(name).append(".so");
}

}  // namespace falconet::platform
