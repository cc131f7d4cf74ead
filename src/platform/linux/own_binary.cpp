#include "platform/internal/own_binary.hpp"

#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>

#include "platform/build_id.hpp"

namespace falconet::platform {
namespace {

using Segment = ElfW(Phdr);

std::span<const std::byte> build_id_among(std::span<const std::byte> notes, size_t alignment) {
  const auto padded = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes.size();) {
    ElfW(Nhdr) note;
    std::memcpy(&note, &notes[at], sizeof note);
    const size_t contents = padded(at + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU")
      return notes.subspan(contents, note.n_descsz);
    at = padded(contents + note.n_descsz);
  }
  return {};
}

/// What the loader knows of a program or a library.
struct LoadedBinary {
  const char* name = nullptr;
  uintptr_t base = 0;
  std::span<const Segment> segments;
};

/// A callback for dl_iterate_phdr, which stops at the binary that holds this function.
int find_own_binary(dl_phdr_info* binary, size_t /*size*/, void* result) {
  const std::span segments(binary->dlpi_phdr, binary->dlpi_phnum);
  const uintptr_t own = reinterpret_cast<uintptr_t>(&find_own_binary) - binary->dlpi_addr;
  const auto holds_own = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && own - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_own)) return 0;
  *static_cast<LoadedBinary*>(result) = {binary->dlpi_name, binary->dlpi_addr, segments};
  return 1;
}

LoadedBinary own_binary() {
  LoadedBinary binary;
  dl_iterate_phdr(find_own_binary, &binary);
  return binary;
}

}  // namespace

std::span<const std::byte> build_id() {
  const LoadedBinary binary = own_binary();
  std::span<const std::byte> id;
  for (const Segment& segment : binary.segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const std::byte*>(binary.base + segment.p_vaddr);
    id = build_id_among({notes, segment.p_memsz}, std::max<size_t>(segment.p_align, 4));
  }
  return id;
}

std::filesystem::path own_binary_path() {
  const LoadedBinary binary = own_binary();
  if (reinterpret_cast<uintptr_t>(binary.segments.data()) == getauxval(AT_PHDR)) {
    // The loader's name for the program itself is empty, or is whatever its parent chose.
    std::error_code unknown;
    return std::filesystem::read_symlink("/proc/self/exe", unknown);
  }
  // A relative name started at a working folder that may have changed since.
  return binary.name != nullptr && binary.name[0] == '/' ? binary.name : "";
}

}  // namespace falconet::platform
