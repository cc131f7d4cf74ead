#pragma once

// The tensors of a TFLite file: their types, quantisation and contents.

#include <map>
#include <optional>
#include <tuple>

#include "formats/flatbuffer.hpp"
#include "formats/tflite/notices.hpp"
#include "ops/linear/compact_weights.hpp"

namespace falconet::tflite {

/// A tensor's type, and its contents, which are null unless it is a constant.
using TensorData = ops::ConstantTensor;

/// `list[index]` for an index that comes from the file, and so must be checked.
template <class List>
auto& item_of(List& list, int64_t index, std::string_view what) {
  require(index >= 0 && index < std::ssize(list),
          "the TFLite file is damaged: it refers to {} {}, but has {}", what, index, list.size());
  return list[index];
}

/// A file's weights, by the address and size of their bytes, their TensorType code and their number
/// of elements. Tensors that share bytes, in any signature, share a Constant and so its packed
/// form.
using FileConstants = std::map<std::tuple<const std::byte*, size_t, int, int64_t>, SharedConstant>;

/// The file's buffers, as one signature uses them.
struct Buffers {
  std::vector<Table> tables;
  FileConstants& constants;
  /// The weights that `parameters` includes.
  std::set<const Constant*> counted;
  /// The elements of the weights read so far.
  int64_t parameters = 0;
};

/// The tensors of one subgraph. Each is read when it is first asked for, so that one which nothing
/// uses can't stop a model from loading. Errors name the tensor.
class Tensors {
 public:
  Tensors(const Table& subgraph, Buffers& buffers, SchemaNotices& notices);

  size_t size() const { return tables_.size(); }
  std::string name(int64_t index) const;
  bool is_variable(int64_t index) const;
  /// Whether it holds weights that are quantised in blocks. `at` gives those as float32.
  bool is_blockwise(int64_t index) const;

  /// The declared type, in which open dimensions are 1, and the contents if there are any. The
  /// handle of a resource variable is an int32.
  const TensorData& at(int64_t index);

  /// Reads the tensor, and says whether `at` accepts it. A damaged one still throws.
  bool is_supported(int64_t index);
  /// The schema's name for its type, such as "string".
  std::string_view type_name(int64_t index) const;

  /// What users are told of an input or output.
  TensorInfo info(int64_t index, bool is_input);

 private:
  const Table& table(int64_t index) const { return item_of(tables_, index, "tensor"); }
  TensorData read(const Table& tensor);
  /// Reads a tensor without its quantisation.
  TensorData read_plain(const Table& tensor);

  Buffers& buffers_;
  SchemaNotices& notices_;
  std::vector<Table> tables_;
  std::vector<std::optional<TensorData>> read_;
  /// Whether any tensor sets `has_rank`. Older converters don't, and then an empty shape may mean a
  /// scalar or an unknown rank.
  bool marks_ranks_ = false;
};

}  // namespace falconet::tflite
