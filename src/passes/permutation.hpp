#pragma once

// Permutations of axes, and how to move one past a reshape.

#include <vector>

#include "base/sizes.hpp"

namespace falconet::passes {

/// As in Transpose: axis i of the result is axis `order[i]` of the input.
using Order = std::vector<int>;

Order identity_order(size_t rank);
Order with_last_two_swapped(size_t rank);
bool is_identity(const Order& order);
Order inverse(const Order& order);

/// The items in the arrangement that a Transpose by `order` gives. If the items are an Order too,
/// the result is the permutation that applies `items` first and `order` second.
template <class List>
List permuted(const List& items, const Order& order) {
  List result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}

/// False where the Transpose is a mere Reshape, since it moves only axes of extent 1.
bool moves_data(const SymShape& shape, const Order& order);

/// Transpose by `before`, reshape to `shape`, and transpose by `after`.
struct ReshapeFirst {
  Order before;
  SymShape shape;
  Order after;
};

/// Rewrites `Reshape(Transpose(stored, order), target)` so that the Transpose comes last. `stored`
/// must not be empty. The result's `before` moves data only where `target` merges axes that aren't
/// neighbours in `stored`.
ReshapeFirst reshape_first(const SymShape& stored, const Order& order, const SymShape& target);

}  // namespace falconet::passes
