#pragma once

// The shapes and the type of a decoder's caches.

#include "decoder/roles.hpp"

namespace falconet::decoder {

struct CacheLayout {
  /// The shape with which each cache starts, by the name of its input.
  std::map<std::string, Shape> shapes;
  /// Whether any cache gains a row for each token.
  bool grows = false;
  /// The tokens that the caches of fixed size have room for, or 0 if there are none.
  int64_t capacity = 0;
  /// Whether each token has rows of its own, so that the latest tokens can be dropped or written
  /// over. That isn't so of a recurrent state.
  bool can_rewind = true;
};

/// `context_length` sizes a cache that doesn't grow, and whose size the file leaves open.
CacheLayout find_cache_layout(const Model& model, const Roles& roles, const Settings& settings,
                              int64_t context_length);

/// Those of the ties that `DecoderOptions::cache_dtype` turns from float32 into float16.
std::map<std::string, std::string> ties_to_narrow(const Model& model, const Roles& roles,
                                                  const DecoderOptions& options);

}  // namespace falconet::decoder
