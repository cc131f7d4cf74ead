#pragma once

#include <string>
#include <string_view>

namespace falconet {

/// Decompresses a raw DEFLATE stream (RFC 1951) that holds exactly `size` bytes, or throws Error.
/// It is here because the library doesn't link zlib, and is meant for a few kilobytes of text.
std::string inflate(std::string_view compressed, size_t size);

}  // namespace falconet
