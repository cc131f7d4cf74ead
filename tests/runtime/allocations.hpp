#pragma once

#include <functional>

namespace falconet::testing {

/// False where a sanitizer has replaced the allocator.
bool can_count_allocations();

/// How often any thread calls `malloc` or its kin, and so `operator new`, during `action`.
int allocations_in(const std::function<void()>& action);

}  // namespace falconet::testing
