#pragma once

// The process's identity and environment, and hooks around `fork`.

#include <filesystem>
#include <string_view>
#include <vector>

namespace falconet::platform {

/// Comparing this with an earlier result tells whether the caller is now in a forked child.
int process_id();

/// Functions that run on the forking thread. Each may be null.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*after_in_parent)() = nullptr;
  void (*after_in_child)() = nullptr;
};

/// Registers handlers for every later `fork`. They can't be removed. Windows has no `fork`.
void add_fork_handlers(const ForkHandlers& handlers);

/// Null if the variable isn't set. On Windows, the text is UTF-8.
const char* environment_variable(const char* name);

/// The same, but also null in a program with raised privileges (set-user-ID), whose environment
/// is chosen by a less privileged user.
const char* trusted_environment_variable(const char* name);

/// The folders that a trusted variable lists as PATH does, with ':' between them, or ';' on
/// Windows. If the variable is unset or empty, they are those of `otherwise`.
std::vector<std::filesystem::path> folders_in_variable(const char* name,
                                                       std::string_view otherwise = "");

/// The folder in which this user's programs keep their caches, such as ~/.cache. It is empty if
/// there is none, or if the program has raised privileges.
std::filesystem::path user_cache_folder();

}  // namespace falconet::platform
