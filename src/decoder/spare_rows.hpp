#pragma once

// GroupQueryAttention writes into a cache that has more rows than there are tokens, if it is told a
// total length of that many. Every token then has the same shapes, so one plan serves them all
// until the cache is full. onnxruntime-genai calls this sharing the past and present buffers.

#include "decoder/roles.hpp"

namespace falconet::decoder {

/// Whether the results stay the same if the caches have spare rows, and the mask a zero for each.
/// That is so if only GroupQueryAttention reads the caches, and the mask gives nothing but that
/// operator's lengths: those of the sequences by its sum, and the total by its shape.
bool takes_spare_rows(const Model& model, const Roles& roles);

/// How many rows to give caches that are too small for this many tokens. `context_length` may be 0.
int64_t rows_with_room_for(int64_t tokens, int64_t context_length);

/// Lengthens each of the session's caches, which are [batch, heads, rows, head size], with zeros.
void lengthen_caches(Session& session, int64_t rows);

}  // namespace falconet::decoder
