// The operators on sequences and optionals. A sequence is a list of Values that exists only while
// the model is specialised, so backends never see one. SequenceMap is in control_flow.cpp.

#include <algorithm>

#include "base/call_context.hpp"
#include "formats/onnx/shared_translations.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Each item is a value of the graph, so a short file could otherwise fill the memory.
constexpr int64_t max_items = 1 << 20;

/// The index that `position` means, counted from the end if it is negative. `last` is the highest
/// valid index, and also the default.
int64_t index_in(const Values& items, Value position, int64_t last) {
  const int64_t given = position ? position.integer() : last;
  const int64_t index = given < 0 ? given + std::ssize(items) : given;
  require(index >= 0 && index <= last, "position {} lies outside a sequence of {} tensors", given,
          items.size());
  return index;
}

Value translate_sequence_at(const LayerContext& layer) {
  const Values& items = layer.input(0).items();
  return items[index_in(items, layer.input(1), std::ssize(items) - 1)];
}

Value translate_sequence_insert(const LayerContext& layer) {
  Values items = layer.input(0).items();
  items.insert(items.begin() + index_in(items, layer.input(2), std::ssize(items)), layer.input(1));
  return layer.graph.sequence(std::move(items));
}

Value translate_sequence_erase(const LayerContext& layer) {
  Values items = layer.input(0).items();
  items.erase(items.begin() + index_in(items, layer.input(1), std::ssize(items) - 1));
  return layer.graph.sequence(std::move(items));
}

Value translate_split_to_sequence(const LayerContext& layer) {
  const Value x = layer.input(0);
  const int64_t axis = layer.integer("axis", 0);
  if (layer.input(1)) layer.ignore({"keepdims"});  // As the specification says.
  if (layer.input(1) && layer.input(1).rank() > 0) {
    return layer.graph.sequence(split(x, axis, layer.input(1).sym_integers()));
  }
  const SymInt extent = x.dim(axis);
  const int64_t each = layer.input(1) ? std::min(layer.input(1).integer(), max_elements) : 1;
  require(each > 0, "its parts are to have {} elements, but need at least one", each);
  if (extent / each > max_items) {
    fail(Error::Kind::limit, "a sequence can't hold more than {} tensors", max_items);
  }
  if (!layer.input(1) && !layer.flag("keepdims", true)) {
    return layer.graph.sequence(unstack(x, axis));
  }
  std::vector<int64_t> extents(extent / each, each);
  if (extent % each != 0) extents.push_back(extent % each);
  return layer.graph.sequence(split(x, axis, extents));
}

Value translate_concat_from_sequence(const LayerContext& layer) {
  Values items = layer.input(0).items();
  require(!items.empty(), "the sequence is empty");
  const int64_t axis = layer.integer("axis");
  if (layer.flag("new_axis")) {
    for (Value& item : items) item = unsqueeze(item, {axis});
  }
  return concat_skipping_empty(std::move(items), axis);
}

/// An optional is represented by its element. An empty one is a tensor of this type, which no real
/// model uses.
Type empty_optional_type() { return {DType::complex64, SymShape(limits().rank, 0)}; }

bool has_element(Value x) { return x && (x.is_sequence() || x.type() != empty_optional_type()); }

}  // namespace

OperatorTable sequence_operators() {
  return {
      {"ConcatFromSequence", translate_concat_from_sequence},
      {"Optional",
       [](const LayerContext& layer) {
         layer.ignore({"type"});  // Nothing can take an element from an empty optional.
         return layer.input(0) ? layer.input(0)
                               : layer.graph.constant(empty_optional_type(), Constant::stored({}));
       }},
      {"OptionalGetElement",
       [](const LayerContext& layer) {
         require(has_element(layer.input(0)), "the optional is empty");
         return layer.input(0);
       }},
      {"OptionalHasElement",
       [](const LayerContext& layer) {
         return layer.graph.scalar(has_element(layer.input(0)) ? 1 : 0, DType::boolean);
       }},
      {"SequenceAt", translate_sequence_at},
      {"SequenceConstruct",
       [](const LayerContext& layer) { return layer.graph.sequence(layer.inputs); }},
      {"SequenceEmpty",
       [](const LayerContext& layer) {
         layer.ignore({"dtype"});  // A sequence takes its type from its items.
         return layer.graph.sequence({});
       }},
      {"SequenceErase", translate_sequence_erase},
      {"SequenceInsert", translate_sequence_insert},
      {"SequenceLength",
       [](const LayerContext& layer) {
         return layer.graph.integers({std::ssize(layer.input(0).items())}, {DType::int64, {}});
       }},
      {"SplitToSequence", translate_split_to_sequence},
  };
}

}  // namespace falconet::onnx
