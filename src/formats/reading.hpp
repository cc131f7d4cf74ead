#pragma once

// Steps of reading a model that several formats need.

#include "ir/imported_model.hpp"

namespace falconet {

/// The constant whose elements are these bytes of a file. Booleans are converted when they are
/// asked for, so that the model holds no weight twice.
SharedConstant stored_elements(const Bytes& elements, DType dtype);

/// Appends the port's position to a name that an earlier port has. An empty name becomes `role` and
/// the position.
void make_names_distinct(std::vector<Port>& ports, std::string_view role);

/// A depth-first topological sort, which keeps an order that is valid already. `needs` lists the
/// nodes that each node reads from, and `label` names a node in the error about a cycle. It doesn't
/// recurse, since a chain of nodes may be of any length.
std::vector<int> topological_order(std::vector<std::vector<int>> needs,
                                   const std::function<std::string(int)>& label);

}  // namespace falconet
