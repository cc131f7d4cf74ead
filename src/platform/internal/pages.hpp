#pragma once

#include <memory>

#include "platform/memory.hpp"

namespace falconet::platform {

/// The pages that lie wholly within a range.
inline std::span<std::byte> whole_pages_within(std::span<const std::byte> range) {
  const std::size_t page = page_size();
  void* first = const_cast<std::byte*>(range.data());
  std::size_t size = range.size();
  if (std::align(page, page, first, size) == nullptr) return {};
  return {static_cast<std::byte*>(first), size / page * page};
}

}  // namespace falconet::platform
