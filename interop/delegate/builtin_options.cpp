#include "delegate/builtin_options.hpp"

#include <climits>
#include <cstring>

#include "formats/tflite/operator_info.hpp"

namespace falconet::interop {
namespace {

/// The type of one member of a struct of options.
enum class Member {
  /// An int or a float, which the schema stores as the same four bytes.
  number,
  flag,
  /// An enum, which the schema stores in one byte.
  choice,
  /// The same, but the struct's enum starts with "unknown", so its values are one higher.
  padding,
  /// Eight ints, and then the count of those that are in use.
  list,
};

struct StructLayout {
  /// The names of the operators that have it, each between spaces.
  std::string_view operators;
  /// Its first members. Any later ones only repeat what the tensors say.
  std::vector<Member> members;
  /// Each member's field in the schema. If this is empty, they are in the same order.
  std::vector<int> fields;
  /// The newest version to have no other member that matters.
  int newest_version = INT_MAX;
};

/// The structs of builtin_op_data.h, as TensorFlow Lite 2.14 and later have them. The importer's
/// parsers list the fields by name. An operator that is missing here is left to the host: control
/// flow, resource variables and random numbers, whose state the host owns, and StableHLO.
const std::vector<StructLayout>& struct_layouts() {
  using enum Member;
  static const std::vector<StructLayout> layouts = {
      {" CONV_2D ", {padding, number, number, choice, number, number}},
      {" DEPTHWISE_CONV_2D ", {padding, number, number, number, choice, number, number}},
      {" TRANSPOSE_CONV ", {padding, number, number, choice}},
      {" CONV_3D CONV_3D_TRANSPOSE ",
       {padding, number, number, number, number, number, number, choice},
       {0, 2, 3, 1, 6, 7, 5, 4}},
      {" AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D ",
       {padding, number, number, number, number, choice}},
      // Version 15 adds quant_spec, which changes the arithmetic.
      {" FULLY_CONNECTED ", {choice, choice, flag, flag}, {}, 14},
      {" BATCH_MATMUL ", {flag, flag, flag}},
      {" LSTM ", {choice, number, number, choice, flag}},
      {" UNIDIRECTIONAL_SEQUENCE_LSTM ", {choice, number, number, flag, flag}},
      {" BIDIRECTIONAL_SEQUENCE_LSTM ", {choice, number, number, flag, flag, flag}},
      {" RNN ", {choice, flag}},
      {" UNIDIRECTIONAL_SEQUENCE_RNN ", {flag, choice, flag}},
      {" BIDIRECTIONAL_SEQUENCE_RNN ", {flag, choice, flag, flag}},
      {" SVDF ", {number, choice, flag}},
      {" ADD DIV EMBEDDING_LOOKUP_SPARSE L2_NORMALIZATION LSH_PROJECTION MUL SUB ", {choice}},
      {" DEPTH_TO_SPACE LEAKY_RELU ONE_HOT SOFTMAX SPACE_TO_DEPTH ", {number}},
      {" GATHER PACK REVERSE_SEQUENCE UNPACK ", {number, number}},
      {" GELU MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM ", {flag}},
      {" CUMSUM RESIZE_NEAREST_NEIGHBOR ", {flag, flag}},
      {" RESIZE_BILINEAR ", {flag, flag}, {2, 3}},
      {" CONCATENATION ", {number, choice}},
      {" FAKE_QUANT ", {number, number, number, flag}},
      {" LOCAL_RESPONSE_NORMALIZATION ", {number, number, number, number}},
      {" MIRROR_PAD ", {padding}},
      {" RESHAPE SQUEEZE ", {list}},
      {" STRIDED_SLICE ", {number, number, number, number, number, flag}},
      {" ABS ADD_N ARG_MAX ARG_MIN ATAN2 BATCH_TO_SPACE_ND BITCAST BITWISE_XOR BROADCAST_ARGS"
       " BROADCAST_TO CAST CEIL COMPLEX_ABS COS DENSIFY DEQUANTIZE DILATE DYNAMIC_UPDATE_SLICE ELU"
       " EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER"
       " GREATER_EQUAL HARD_SWISH HASHTABLE_LOOKUP IMAG LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT"
       " LOGICAL_OR LOGISTIC LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM NEG"
       " NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 NOT_EQUAL PAD PADV2 POW PRELU QUANTIZE RANGE"
       " RANK REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 RFFT2D RIGHT_SHIFT ROUND RSQRT"
       " SCATTER_ND SEGMENT_SUM SELECT SELECT_V2 SHAPE SIGN SIN SLICE SPACE_TO_BATCH_ND"
       " SPARSE_TO_DENSE SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE TANH TILE TOPK_V2 TRANSPOSE"
       " UNIQUE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD"
       " UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE "},
  };
  return layouts;
}

const StructLayout& layout_of(const HostNode& node) {
  const std::string word = " " + tflite_operator_info(node.code, "").name + " ";
  for (const StructLayout& layout : struct_layouts()) {
    if (layout.operators.find(word) == std::string_view::npos) continue;
    if (node.version <= layout.newest_version) return layout;
    throw Error(Error::Kind::unsupported,
                "the delegate doesn't know the options of version " + std::to_string(node.version));
  }
  throw Error(Error::Kind::unsupported, "the delegate doesn't take this operator");
}

/// Reads a C struct's members in order.
class StructReader {
 public:
  explicit StructReader(const void* start) : start_(static_cast<const std::byte*>(start)) {}

  template <class T>
  T next() {
    offset_ = (offset_ + alignof(T) - 1) / alignof(T) * alignof(T);
    T member;
    std::memcpy(&member, start_ + offset_, sizeof(T));
    offset_ += sizeof(T);
    return member;
  }

 private:
  const std::byte* start_;
  size_t offset_ = 0;
};

}  // namespace

TableOffset write_builtin_options(flatbuffers::FlatBufferBuilder& builder, const HostNode& node) {
  const StructLayout& layout = layout_of(node);
  if (node.node.builtin_data == nullptr || layout.members.empty()) return {};
  StructReader reader(node.node.builtin_data);

  // A vector must be written before the table that refers to it. A list is its struct's only
  // member.
  flatbuffers::Offset<flatbuffers::Vector<int>> list;
  if (layout.members.front() == Member::list) {
    const auto items = reader.next<std::array<int, 8>>();
    list = builder.CreateVector(items.data(), std::min<size_t>(reader.next<int>(), items.size()));
  }
  const auto table = builder.StartTable();
  for (size_t i = 0; i < layout.members.size(); ++i) {
    const auto slot = slot_of(layout.fields.empty() ? static_cast<int>(i) : layout.fields[i]);
    switch (layout.members[i]) {
      case Member::number: builder.AddElement(slot, reader.next<int>()); break;
      case Member::flag: builder.AddElement(slot, reader.next<uint8_t>()); break;
      case Member::choice: builder.AddElement<uint8_t>(slot, reader.next<int>()); break;
      case Member::padding: builder.AddElement<uint8_t>(slot, reader.next<int>() - 1); break;
      case Member::list: builder.AddOffset(slot, list); break;
    }
  }
  return builder.EndTable(table);
}

}  // namespace falconet::interop
