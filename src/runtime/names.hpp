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

}  // namespace falconet
