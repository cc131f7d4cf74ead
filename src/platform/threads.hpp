#pragma once

// What the standard library's threads lack.

#include <span>
#include <thread>

namespace falconet::platform {

/// Sets the name that debuggers and profilers show. It may have up to 15 characters.
void set_current_thread_name(const char* name);

/// Confines the thread to the cores with these numbers. A refusal by the system is ignored.
void set_affinity(std::thread& thread, std::span<const int> cores);

}  // namespace falconet::platform
