#pragma once

// What the standard library's threads lack.

#include <cstddef>
#include <functional>
#include <span>

namespace falconet::platform {

/// Linux's usual size of a stack. musl gives a thread 128 KB, macOS 512 KB, and Windows and Android
/// 1 MB, which is too little for the compilers in GPUs' drivers. Only what is used takes memory.
constexpr std::size_t least_thread_stack = 8 << 20;

/// Calls `task` on a new, detached thread with a stack of at least that size. Returns
/// false if the system refuses.
bool start_thread(std::function<void()> task);

/// How many bytes of its stack the calling thread has left, or SIZE_MAX if that is unknown, as on a
/// coroutine's own stack. A thread's first call may be slow.
std::size_t stack_left();

/// Sets the name that debuggers and profilers show. It may have up to 15 ASCII characters.
void set_current_thread_name(const char* name);

/// Confines the calling thread to these of the `allowed_cores`, which are the faster ones. A
/// refusal by the system is ignored. macOS lets a thread only ask for its fast cores as a class.
void keep_to_fast_cores(std::span<const int> cores);

}  // namespace falconet::platform
