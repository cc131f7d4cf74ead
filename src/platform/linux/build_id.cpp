#include "platform/build_id.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>

namespace falconet::platform {
namespace {

using Segment = ElfW(Phdr);

std::span<const std::byte> build_id_among(std::span<const std::byte> notes, size_t alignment) {
  const auto padded = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes.size();) {
    ElfW(Nhdr) note;
    std::memcpy(&note, &notes[at], sizeof note);
    const size_t contents = padded(at + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU)
      return notes.subspan(contents, note.n_descsz);
    at = padded(contents + note.n_descsz);
  }
  return {};
}

/// A callback for dl_iterate_phdr, which stops at the binary that holds this function.
int find_own_build_id(dl_phdr_info* binary, size_t /*size*/, void* result) {
  const std::span segments(binary->dlpi_phdr, binary->dlpi_phnum);
  const uintptr_t own = reinterpret_cast<uintptr_t>(&find_own_build_id) - binary->dlpi_addr;
  const auto holds_own = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && own - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_own)) return 0;
  auto& id = *static_cast<std::span<const std::byte>*>(result);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const std::byte*>(binary->dlpi_addr + segment.p_vaddr);
    id = build_id_among({notes, segment.p_memsz}, std::max<size_t>(segment.p_align, 4));
  }
  return 1;
}

}  // namespace

std::span<const std::byte> build_id() {
  std::span<const std::byte> id;
  dl_iterate_phdr(find_own_build_id, &id);
  return id;
}

}  // namespace falconet::platform
