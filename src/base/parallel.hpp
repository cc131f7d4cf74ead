#pragma once

#include <cstdint>
#include <functional>

namespace falconet {

/// Calls `work(begin, end)` for ranges that make up [0, units), on up to `threads` threads of the
/// pool. It serves loading and planning, so unlike a kernel, `work` may allocate and throw. The
/// threads share the caller's CallContext and keep denormals. Throws Error if the call is
/// cancelled.
void for_each_share(int threads, std::int64_t units,
                    const std::function<void(std::int64_t begin, std::int64_t end)>& work);

}  // namespace falconet
