#include "backends/partition_outputs.hpp"

namespace falconet {

bool is_needed_outside(Value value, const NodeSet& inside, const Uses& uses) {
  for (Values waiting{value}; !waiting.empty();) {
    const Value next = waiting.back();
    waiting.pop_back();
    if (uses.is_output(next)) return true;
    for (const Node* reader : uses.readers(next)) {
      if (reader->op->is_view()) {
        waiting.push_back(reader->outputs[0]);
      } else if (!inside.contains(reader)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace falconet
