#pragma once

// What the code for one kind of Arm NN layer works with. Each kind is a LayerEntry in its family's
// table. The entry's parser runs once for each layer when the model is opened, and reads the
// descriptor. It returns a LayerTranslation, which adds the layer's primitives to a Graph.
//
// Descriptors are read by their field numbers, which count from 0 in the order of ArmnnSchema.fbs.
// A parser's comment lists the fields in that order.

#include <map>
#include <span>

#include "formats/armnn/tensors.hpp"
#include "formats/declared_types.hpp"

namespace falconet::armnn {

using formats::if_quantised, formats::real_values, formats::rescale, formats::Results;

/// A constant that a layer holds in itself.
struct InnerConstant {
  /// It follows the layer's name in the constant's name.
  std::string_view role;
  /// Its contents are null for an optional one that is left out.
  ops::ConstantTensor tensor;
};

/// One layer as the file declares it. It lasts only while its parser runs, so a translation must
/// copy what it needs. A field that the parser neither reads nor passes to `ignore` gives the user
/// a notice.
class Layer {
 public:
  Layer(const Table& table, FieldNotices& notices);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  /// The layer's own table, and a table in one of its fields.
  const Table& table() const { return table_; }
  Table part(int field);
  Table descriptor();

  const DeclaredType& output(size_t position = 0) const;

  /// Appends the ConstTensor in a field of `holder` to the layer's inputs. An optional one may be
  /// missing from the file, and then that input is absent.
  void add_constant(const Table& holder, int field, std::string_view role,
                    bool is_optional = false);
  /// Appends an absent input instead, for a constant that the descriptor turns off.
  void skip_constant(const Table& holder, int field);

  /// Gives a notice for each field that hasn't been read.
  void check_unread(std::string_view kind) const;

  std::vector<DeclaredType> inputs;
  std::vector<DeclaredType> outputs;
  std::vector<InnerConstant> constants;
  /// Whether the file is from before Arm NN 21.08, which changed the layout of depthwise weights.
  bool has_old_depthwise_layout = false;
  /// A Switch leaves one of its outputs absent, and a layer with an absent input is skipped in its
  /// turn. A parser sets this if its translation must run nonetheless.
  bool ends_branch = false;

 private:
  std::set<int> asked_;
  std::map<int, std::set<int>> asked_of_parts_;
  Table table_;
  FieldNotices& notices_;
};

/// Adds a layer's primitives to the graph, given its connected inputs and then its inner constants.
/// The importer brings each result to its declared type with `conform`. So arithmetic works on
/// `real_values(input)` and returns floats, and a layer that copies bytes works on `raw(input)`.
using LayerTranslation = std::function<Results(const Values& in)>;

/// The `inputs` of a layer whose parser checks their number.
constexpr int varying = -1;

/// One kind's row in a table.
struct LayerEntry {
  /// Its position in the schema's union Layer, counting from 1. That isn't its LayerType.
  int code;
  std::string_view name;
  /// The number of its connected inputs.
  int inputs;
  LayerTranslation (*parse)(Layer&);
};

/// The parser of a layer that has no descriptor. `translation` takes `const Values&`.
template <auto translation>
LayerTranslation no_descriptor(Layer& /*layer*/) {
  return translation;
}

// The families. Each is a file of its own, and is listed in layer_table.cpp.
std::span<const LayerEntry> contraction_layers();
std::span<const LayerEntry> elementwise_layers();
std::span<const LayerEntry> image_layers();
std::span<const LayerEntry> movement_layers();
std::span<const LayerEntry> recurrent_layers();
std::span<const LayerEntry> reduction_layers();

inline int64_t unsigned_field(const Table& table, int field, uint32_t otherwise = 0) {
  return table.scalar<uint32_t>(field, otherwise);
}

/// Reads a one-byte enum, and returns its entry in `choices`. `what` names it in an error.
template <class Choices>
auto choose(const Choices& choices, const Table& table, int field, std::string_view what) {
  const int code = table.code(field);
  if (code >= std::ssize(choices)) unsupported("its {}, number {}, is unknown", what, code);
  return choices[code];
}

/// A list that has an amount before and an amount after for each axis, such as a padList.
struct Margins {
  Margins(const Table& descriptor, int field);

  SymShape before;
  SymShape after;
};

/// A DataLayout field. Falconet's ops are channels-last.
class Layout {
 public:
  /// The schema's default differs from descriptor to descriptor.
  enum Code : uint8_t { nhwc, nchw, ndhwc, ncdhw };
  Layout(const Table& descriptor, int field, Code otherwise);

  bool is_channels_first() const { return is_channels_first_; }
  Value to_channels_last(Value x) const;
  Value from_channels_last(Value x) const;

 private:
  bool is_channels_first_;
};

}  // namespace falconet::armnn
