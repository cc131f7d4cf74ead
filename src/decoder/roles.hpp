#pragma once

// Works out what a decoder's inputs and outputs are for, from the names that exporters give them.

#include "decoder/settings.hpp"

namespace falconet::decoder {

enum class Role : std::uint8_t {
  tokens,
  /// The position of each token.
  positions,
  mask,
  /// The tokens in the cache before the run, those that the run adds, and their sum.
  past_length,
  new_length,
  total_length,
  /// False for a history's first run. It chooses the branch of optimum's merged decoder.
  has_past,
  encoder_output,
  encoder_mask,
  /// A KV cache or recurrent state, which each run updates.
  cache,
  /// The keys or values of cross-attention, which the encoder or a history's first run computes.
  cross_cache,
  logits,
};

struct Roles {
  /// For every input of the model, by name.
  std::map<std::string, Role> inputs;
  /// The output for each `Role::cache`, as in SessionOptions::state.
  std::map<std::string, std::string> ties;
  /// Whether the names didn't pair the caches, so that their order did.
  bool is_tied_by_order = false;
  /// The names of that input and that output. A prefill signature may have no logits.
  std::string tokens;
  std::string logits;

  bool has(Role role) const;
};

/// Throws an Error that says which option to pass, unless every input has a role.
Roles find_roles(const Model& model, const Settings& settings, const DecoderOptions& options);

/// The part of a name that a cache's input and output share, as words in lower case. It is
/// " 0 key " for both "past_key_values.0.key" and "present.0.key".
std::string cache_id(std::string_view name);

/// Whether the cache's name says that it holds attention's keys, or its values.
bool names_keys(std::string_view name);
bool names_values(std::string_view name);

}  // namespace falconet::decoder
