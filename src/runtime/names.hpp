#pragma once

// Finds layers and tensors by their names in the user's file. An Error suggests similar names.

#include <set>

#include "ir/imported_model.hpp"

namespace falconet {

/// Resolves each name, of a layer or of a tensor that a layer produces, to the layer's name as
/// Node::origins has it. Layers within branches and loops count.
std::set<std::string_view> layers_named(const ImportedModel& source,
                                        const std::vector<std::string>& names);

/// For each name, the slot in the main region of that tensor, or else of that layer's first result.
std::vector<Slot> tensors_named(const ImportedModel& source, const std::vector<std::string>& names);

/// Messages give a list of up to this many names in full.
constexpr size_t short_list_size = 8;

/// "'a', 'b'", or for a list that isn't short "'a', 'b', 'c' and 57 more", or "none".
std::string list_of(std::span<const std::string_view> names);

/// The three names that are most like `wanted`, listed in the same way.
std::string nearest_to(std::string_view wanted, std::span<const std::string_view> names);

}  // namespace falconet
