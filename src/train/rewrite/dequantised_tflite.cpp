// Turns quantised layers of a TFLite file into float32 ones.

#include <set>
#include <utility>

#include "base/quantised_element.hpp"
#include "runtime/files/editing.hpp"
#include "train/rewrite/rewrite.hpp"
#include "train/rewrite/tflite_codes.hpp"

namespace falconet::train {
namespace {

/// An operator that has a fused activation: its BuiltinOptions, the field there that holds the
/// activation, and its operands that are the input and the bias, if it has weights.
struct FusingOperator {
  std::string_view kind;
  int options_type;
  int activation_field;
  int input = -1;
  int bias = -1;
};

constexpr FusingOperator fusing_operators[] = {
    {"CONV_2D", 1, 3, 0, 2},
    {"DEPTHWISE_CONV_2D", 2, 4, 0, 2},
    {"FULLY_CONNECTED", 8, 0, 0, 2},
    {"TRANSPOSE_CONV", 49, 3, 2, 3},
    {"ADD", 11, 0},
    {"MUL", 21, 0},
    {"SUB", 28, 0},
};

/// These read a quantised tensor's integers themselves, or pass it to another subgraph.
constexpr std::string_view integer_only_kinds[] = {
    "CAST", "BITCAST", "IF", "WHILE", "CALL", "ASSIGN_VARIABLE", "STABLEHLO_COMPOSITE"};

class SubgraphDequantiser {
 public:
  SubgraphDequantiser(tflite::EditableModel& form, int index)
      : form_(form), index_(index), graph_(form.subgraphs[index]), old_(graph_.tensors) {}

  void run(const std::set<int>& chosen) {
    std::vector<tflite::EditableOperator> all = std::exchange(graph_.operators, {});
    const auto is_changed = [&](int tensor) { return changed_.contains(tensor); };
    for (int i = 0; i < std::ssize(all); ++i) {
      tflite::EditableOperator& op = all[i];
      if (chosen.contains(i) || std::ranges::any_of(op.inputs, is_changed)) {
        convert(std::move(op));
        continue;
      }
      if (op.code == builtin::quantize) before_quantising_[op.outputs[0]] = op.inputs[0];
      graph_.operators.push_back(std::move(op));
    }
    form_.remove_unused_operators(index_);
    form_.remove_unused_tensors();
  }

 private:
  void check_convertible(const tflite::EditableOperator& op, const std::string& kind) const {
    const auto is_integer_operand = [&](int tensor) {
      return tensor != tflite::no_tensor && is_quantised(old_[tensor]);
    };
    const auto is_unusual = [&](int tensor) {
      return tensor != tflite::no_tensor && (old_[tensor].is_variable || old_[tensor].sparsity ||
                                             old_[tensor].type == tflite::TypeCode::int4);
    };
    const bool has_shuffled_weights =
        kind == "FULLY_CONNECTED" && op.options.scalar<uint8_t>(1) != 0;
    if (std::ranges::any_of(op.inputs, is_integer_operand) &&
        (std::ranges::any_of(op.inputs, is_unusual) || has_shuffled_weights ||
         !op.custom_code.empty() || std::ranges::count(integer_only_kinds, kind) > 0)) {
      unsupported("Falconet has no float32 form of this {}, '{}'", kind,
                  op.outputs.empty() ? "" : old_[op.outputs[0]].name);
    }
  }

  void convert(tflite::EditableOperator op) {
    const std::string kind = kind_of(op);
    check_convertible(op, kind);
    const FusingOperator* fusing = std::ranges::find(fusing_operators, kind, &FusingOperator::kind);
    const bool fuses = fusing != std::end(fusing_operators);
    const std::vector<int> inputs = op.inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (inputs[i] == tflite::no_tensor) continue;
      const bool has_weights = fuses && fusing->input >= 0;
      const tflite::EditableTensor* x = has_weights ? &old_[inputs.at(fusing->input)] : nullptr;
      if (has_weights && i == fusing->bias && is_quantised(*x)) {
        op.inputs[i] = float_bias(old_[inputs[i]], *x, old_[inputs[1]]);
      } else {
        op.inputs[i] = float_form(inputs[i], has_weights && !is_quantised(*x));
      }
    }
    changed_.insert(op.outputs.begin(), op.outputs.end());
    const bool converts = op.code == builtin::quantize ||
                          (op.code == builtin::dequantize && is_quantised(old_[inputs[0]]));
    if (converts) return bypass(op.inputs[0], op.outputs[0]);
    if (fuses) restore_activation(op, *fusing);
    for (const int tensor : op.outputs) {
      if (!is_quantised(old_[tensor])) continue;
      graph_.tensors[tensor].type = tflite::TypeCode::float32;
      graph_.tensors[tensor].quantisation = {};
      float_forms_[tensor] = tensor;
    }
    graph_.operators.push_back(std::move(op));
  }

  /// Lets `source` stand for the `result` of a conversion that is no longer needed.
  void bypass(int source, int result) {
    float_forms_[result] = source;
    if (std::ranges::count(graph_.outputs, result) == 0) return;
    graph_.tensors[source].name = old_[result].name;
    form_.replace_port(index_, result, source);
  }

  void restore_activation(tflite::EditableOperator& op, const FusingOperator& fusing) const {
    using enum tflite::TypeCode;
    enum : uint8_t { none = 0, relu = 1, relu6 = 3 };
    const tflite::EditableTensor& result = old_[op.outputs[0]];
    if (!is_quantised(result) || result.type == int16) return;
    const std::vector<int64_t>& zero_points = result.quantisation.zero_points;
    const int64_t zero_point = zero_points.empty() ? 0 : zero_points[0];
    if (zero_point != (result.type == int8 ? INT8_MIN : 0)) return;
    const auto activation = op.options.scalar<uint8_t>(fusing.activation_field);
    if (activation != none && activation != relu) return;
    op.options_type = fusing.options_type;
    op.options.set<uint8_t>(fusing.activation_field,
                            ends_at_six(result.quantisation.scales[0] * UINT8_MAX) ? relu6 : relu);
  }

  /// In a hybrid operator, the oldest converters declare symmetric int8 weights as uint8.
  int float_form(int tensor, bool is_hybrid) {
    if (float_forms_.contains(tensor)) return float_forms_[tensor];
    tflite::EditableTensor source = old_[tensor];
    if (!is_quantised(source)) return tensor;
    if (const auto before = before_quantising_.find(tensor);
        before != before_quantising_.end() &&
        old_[before->second].type == tflite::TypeCode::float32) {
      return before->second;
    }
    if (source.data.size() == 0)
      return float_forms_[tensor] = add_dequantize(graph_, tensor, graph_.operators);
    if (is_hybrid && source.type == tflite::TypeCode::uint8) {
      source.type = tflite::TypeCode::int8;
      source.quantisation.zero_points.clear();
    }
    return float_forms_[tensor] = add_constant(source);
  }

  /// Kernels add a bias to their sums as it is, whatever its own scale says.
  int float_bias(tflite::EditableTensor bias, const tflite::EditableTensor& x,
                 const tflite::EditableTensor& weights) {
    if (bias.data.size() == 0 || !is_quantised(weights))
      unsupported("the bias '{}' isn't a constant with a scale", bias.name);
    bias.quantisation = {weights.quantisation.scales};
    for (float& scale : bias.quantisation.scales) scale *= x.quantisation.scales[0];
    return add_constant(bias);
  }

  /// It takes the name of the quantised constant, which patterns may refer to.
  int add_constant(const tflite::EditableTensor& source) {
    const DType dtype = integer_type_of(source);
    const auto& [scales, zero_points, declared_axis, blocks, min, max] = source.quantisation;
    const int rank = static_cast<int>(source.shape.size());
    const int axis = rank == 1 ? 0 : declared_axis;
    const int64_t count = element_count(source.shape);
    const bool is_per_axis = scales.size() > 1;
    require(source.data.size() >= count * size_of(dtype) &&
                (!is_per_axis ||
                 (axis >= 0 && axis < rank && source.shape[axis] == std::ssize(scales))),
            "tensor '{}' doesn't suit its data or its scales", source.name);
    const int64_t stride = is_per_axis ? element_count(source.shape, axis + 1, rank) : 1;
    const Bytes integers = Bytes::copy_of(source.data.data(), source.data.size());
    const Bytes reals = Bytes::allocate(count * sizeof(float));
    for (int64_t i = 0; i < count; ++i) {
      const size_t channel = i / stride % scales.size();
      reals.as<float>()[i] = dequantise_element(
          load_integer(integers.data(), dtype, i),
          zero_points.empty() ? 0 : zero_points[channel % zero_points.size()], scales[channel]);
    }
    return graph_.add({source.name, tflite::TypeCode::float32, source.shape, {}, reals});
  }

  static DType integer_type_of(const tflite::EditableTensor& tensor) {
    switch (tensor.type) {
      case tflite::TypeCode::int8: return DType::int8;
      case tflite::TypeCode::uint8: return DType::uint8;
      case tflite::TypeCode::int16: return DType::int16;
      case tflite::TypeCode::int32: return DType::int32;
      case tflite::TypeCode::int64: return DType::int64;
      default: unsupported("tensor '{}' of a quantised layer doesn't hold integers", tensor.name);
    }
  }

  tflite::EditableModel& form_;
  int index_;
  tflite::EditableSubgraph& graph_;
  /// The tensors as the file has them.
  const std::vector<tflite::EditableTensor> old_;
  /// The results of the chosen operators, and all that depends on them.
  std::set<int> changed_;
  std::map<int, int> float_forms_;
  /// The input of each QUANTIZE that stays, by its output. A float layer reads that instead, if it
  /// is float.
  std::map<int, int> before_quantising_;
};

}  // namespace

Model dequantised_tflite(const Model& model, const std::vector<const Operator*>& layers) {
  tflite::EditableModel form = editable_tflite(model);
  std::set<int> chosen;
  for (const Operator* layer : layers) chosen.insert(layer->place.index);
  SubgraphDequantiser(form, form.subgraph_of(model.signature())).run(chosen);
  return model_from(form, model);
}

}  // namespace falconet::train
