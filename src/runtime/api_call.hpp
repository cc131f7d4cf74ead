#pragma once

#include <new>
#include <stdexcept>

#include "base/call_context.hpp"
#include "base/error.hpp"

namespace falconet {

/// Calls `action`, and turns the standard library's reports of exhausted memory into Error, which
/// is all that the public API throws.
template <class Action>
auto with_memory_errors(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail(Error::Kind::limit, "out of memory; use smaller inputs or free some");
  } catch (const std::length_error&) {
    fail(Error::Kind::limit, "out of memory: the model or its inputs ask for an impossible size");
  }
}

/// The same, within a model's limits.
template <class Action>
auto within(const std::shared_ptr<Budget>& budget, const Action& action) {
  const CallContext context(budget);
  return with_memory_errors(action);
}

}  // namespace falconet
