#pragma once

// What the sources of this folder need, and POSIX doesn't define. Each system that uses them
// defines these in its own folder.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

namespace falconet::platform {

enum class PageAdvice : std::uint8_t { populate, use_huge_pages, avoid_huge_pages, discard };

/// Advises the system about a range that starts at a page. It may ignore the advice.
void advise_pages(const void* first, std::size_t size, PageAdvice advice);

/// Opens a new file in `folder` for writing, which has no name. Returns -1 if that isn't possible.
int open_unnamed_file(const std::filesystem::path& folder);

/// Gives such a file a name that no other file has. Returns false on failure.
bool link_unnamed_file(int descriptor, const std::filesystem::path& name);

/// Waits until the file's contents would survive a loss of power. Returns false, and sets `errno`,
/// on failure.
bool flush_to_disk(int descriptor);

/// Whether the program is set-user-ID, or the like.
bool has_raised_privileges();

/// Whether the program was linked without the system's loader, and so can't load libraries.
bool is_static_program();

/// Whether a message from `dlerror` is about the file that was asked for, rather than about a
/// library or a symbol that it needs.
bool blames_file_itself(std::string_view message, std::string_view file_name);

/// The definition that a linked reference would have in place of the library's own, or null.
void* interposed_symbol(const char* name);

}  // namespace falconet::platform
