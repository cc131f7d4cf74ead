#include "train/weights.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/wildcards.hpp"

namespace falconet::train {
namespace {

/// An operator's kind in lower case and without underscores, which is then the same in TFLite,
/// ONNX, Arm NN and the Builder.
std::string plain_kind(const Operator& op) {
  std::string kind;
  for (const char letter : op.kind) {
    if (letter != '_')
      kind += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
  }
  return kind;
}

/// What an operand is to the operator that reads it. If several operators read one constant, it has
/// whichever of their roles comes last in this list.
enum class OperandRole : std::uint8_t {
  /// A statistic, scale, bound or initial state, which is never learnt.
  setting,
  /// It may be a weight or a number in a formula.
  unknown,
  /// If it is constant, it is a layer's weight, even with one element.
  weight,
};

/// A kind of operator some of whose operands are never learnt.
struct SettingOperands {
  std::string_view kind;
  /// The operands from this one on are settings.
  size_t first;
};

constexpr SettingOperands settings[] = {
    {"batchnorm", 3},   {"batchnormalization", 3}, {"clip", 1},        {"dequantizelinear", 0},
    {"div", 1},         {"division", 1},           {"matmulnbits", 1}, {"pow", 1},
    {"qgemm", 0},       {"quantizelinear", 1},     {"resize", 1},      {"rotaryembedding", 1},
    {"select", 0},      {"selectv2", 0},           {"stft", 1},        {"sub", 1},
    {"subtraction", 1}, {"upsample", 1},           {"where", 0},
};

/// The constant operands of these are weights, unless they are listed above as settings.
constexpr std::string_view layer_kinds[] = {
    "batchnorm",
    "batchnormalization",
    "conv",
    "conv2d",
    "convolution2d",
    "convtranspose",
    "depthwiseconv2d",
    "depthwiseconvolution2d",
    "fullyconnected",
    "gemm",
    "layernormalization",
    "matmul",
    "prelu",
};

/// These only rearrange or convert, so their operand has the role of their result.
constexpr std::string_view carrier_kinds[] = {
    "cast",  "densify", "dequantize", "expand",    "permute",   "reshape",
    "slice", "squeeze", "tile",       "transpose", "unsqueeze",
};

/// The suffixes that frameworks give to the names of batch norm's statistics. They are the only
/// clue where an exporter has spelt batch norm out in arithmetic.
constexpr std::string_view statistics[] = {"running_mean", "running_var", "moving_mean",
                                           "moving_variance"};

bool is_named_as_setting(std::string_view name) {
  // PyTorch's exporter gives such names to the literals in a formula, and never to a parameter.
  if (name.find("Constant") != name.npos && name.ends_with("_output_0")) return true;
  // TFLite joins the names of all that it has folded into a tensor with semicolons.
  const auto ends_with = [&](std::string_view end) { return name.ends_with(end); };
  return name.find(';') == name.npos && std::ranges::any_of(statistics, ends_with);
}

/// The roles of a region's operands.
class OperandRoles {
 public:
  OperandRoles(const Region& region, std::string_view format)
      : is_onnx_(format == "onnx"),
        of_slot_(region.slots.size()),
        is_matmul_result_(region.slots.size()) {
    for (const Operator& op : region.operators) {
      if (plain_kind(op) == "matmul" && has_result(op)) is_matmul_result_[op.outputs[0]] = true;
    }
    for (auto op = region.operators.rbegin(); op != region.operators.rend(); ++op) {
      for (size_t i = 0; i < op->inputs.size(); ++i) {
        if (op->inputs[i] == no_slot) continue;
        std::optional<OperandRole>& role = of_slot_[op->inputs[i]];
        role = std::max(role.value_or(OperandRole::setting), of(*op, i));
      }
    }
  }

  OperandRole of(const Operator& op, size_t operand) const {
    const std::string kind = plain_kind(op);
    const SettingOperands* entry = std::ranges::find(settings, kind, &SettingOperands::kind);
    if (entry != std::end(settings) && operand >= entry->first) return OperandRole::setting;
    // ONNX's initial states. The other formats have the gates' weights in those places.
    const bool is_recurrent = kind == "lstm" || kind == "gru" || kind == "rnn";
    if (is_onnx_ && is_recurrent && (operand == 5 || operand == 6)) return OperandRole::setting;
    if (kind.starts_with("qlinear")) return OperandRole::setting;
    if (std::ranges::count(carrier_kinds, kind) > 0 && has_result(op)) {
      return of_slot_[op.outputs[0]].value_or(OperandRole::unknown);
    }
    const auto is_matmul_result = [&](Slot slot) {
      return slot != no_slot && is_matmul_result_[slot];
    };
    const bool adds_bias = kind == "add" && std::ranges::any_of(op.inputs, is_matmul_result);
    return adds_bias || std::ranges::count(layer_kinds, kind) > 0 ? OperandRole::weight
                                                                  : OperandRole::unknown;
  }

 private:
  static bool has_result(const Operator& op) {
    return !op.outputs.empty() && op.outputs[0] != no_slot;
  }

  bool is_onnx_;
  /// Empty for a slot that no operator reads.
  std::vector<std::optional<OperandRole>> of_slot_;
  std::vector<bool> is_matmul_result_;
};

/// An attention mask holds negative numbers of at least this magnitude, which no learnt weight
/// does.
constexpr double mask_magnitude = 9999;

struct ConstantSummary {
  bool is_mask = false;
  bool is_uniform = true;
};

ConstantSummary summarise(const SlotInfo& slot) {
  const Bytes bytes = slot.constant->bytes();
  const double first = load_real(bytes.data(), slot.type.dtype, 0);
  ConstantSummary contents;
  // A mask's large numbers appear within its first rows, and a learnt weight is soon seen not to be
  // uniform. So few tensors are read to the end.
  constexpr int64_t enough = 4096;
  const int64_t size = slot.type.size();
  for (int64_t i = 0; i < size && (i < enough || contents.is_uniform); ++i) {
    const double number = load_real(bytes.data(), slot.type.dtype, i);
    contents.is_mask |= number <= -mask_magnitude;
    contents.is_uniform &= number == first;
  }
  return contents;
}

bool may_be_learnt(const SlotInfo& slot, OperandRole role) {
  const Type& type = slot.type;
  if (!slot.constant || (type.dtype != DType::float32 && !is_16_bit_float(type.dtype)))
    return false;
  if (role == OperandRole::setting || type.size() == 0 || type.rank() == 0) return false;
  return (role == OperandRole::weight || type.size() > 1) && !is_named_as_setting(slot.name);
}

/// Copies regions, and makes each operator that reads a trainable constant read a state instead.
class Exposer {
 public:
  explicit Exposer(const ImportedModel& source)
      : format_(source.format), first_state_(source.states.size()) {}

  SharedRegion expose(const SharedRegion& original) {
    SharedRegion& done = regions_[original.get()];
    if (done) return done;
    auto region = std::make_shared<Region>(*original);
    region->operators.clear();
    const OperandRoles roles(*original, format_);
    std::map<Slot, ExposedConstant> reads;
    for (Operator op : original->operators) {
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        Slot& slot = op.inputs[i];
        if (slot != no_slot && may_be_learnt(original->slots[slot], roles.of(op, i))) {
          slot = redirect(*region, op, i, reads[slot]);
        }
      }
      expose_bodies(op);
      region->operators.push_back(std::move(op));
    }
    return done = std::move(region);
  }

  std::vector<Weight> weights;

 private:
  /// What is known of a constant from the operators that have read it so far.
  struct ExposedConstant {
    std::optional<ConstantSummary> contents;
    Slot slot = no_slot;
    size_t weight = 0;
  };

  /// Registers the operand as a weight, unless it is a mask, and returns the slot from which the
  /// operator must now read it.
  Slot redirect(Region& region, const Operator& op, size_t operand, ExposedConstant& read) {
    const SlotInfo info = region.slots[op.inputs[operand]];
    if (!read.contents) read.contents = summarise(info);
    if (read.contents->is_mask) return op.inputs[operand];
    // Exporters store equal tensors once, so the zero biases of an untrained model look shared.
    // A uniform constant therefore becomes a separate weight for each reader.
    if (read.slot == no_slot || read.contents->is_uniform) {
      const std::string place = text("{}:{}", op.name.empty() ? op.kind : op.name, operand);
      std::string name = info.name.empty() || names_.contains(info.name) ? place : info.name;
      while (!names_.insert(name).second) name += '\'';
      read.slot = static_cast<Slot>(region.slots.size());
      read.weight = weights.size();
      weights.push_back({name,
                         {},
                         info.type,
                         info.constant,
                         info.name,
                         info.place,
                         {},
                         read.contents->is_uniform});
      region.slots.push_back({name});
      const Translation fetch = [state = first_state_ + read.weight](const Operands& operands) {
        return Values{operands.states.at(state)};
      };
      region.operators.push_back({name, "weight", {}, {read.slot}, fetch});
    }
    weights[read.weight].layers.push_back(op.name);
    const auto result = std::ranges::find_if(op.outputs, [](Slot slot) { return slot != no_slot; });
    weights[read.weight].readers.push_back(
        {op.place, result == op.outputs.end() ? "" : region.slots[*result].name,
         std::holds_alternative<Translation>(op.action) ? std::optional(operand) : std::nullopt});
    return read.slot;
  }

  void expose_bodies(Operator& op) {
    if (auto* call = std::get_if<Call>(&op.action)) call->body = expose(call->body);
    if (auto* loop = std::get_if<Loop>(&op.action)) loop->body = expose(loop->body);
    if (auto* branches = std::get_if<If>(&op.action)) {
      branches->then_body = expose(branches->then_body);
      branches->else_body = expose(branches->else_body);
    }
  }

  std::string_view format_;
  size_t first_state_;
  std::map<const Region*, SharedRegion> regions_;
  std::set<std::string> names_;
};

}  // namespace

ExposedWeights expose_weights(const ImportedModel& source) {
  Exposer exposer(source);
  SharedRegion main = exposer.expose(source.main);
  return {std::move(exposer.weights), std::move(main)};
}

bool matches(const Weight& weight, std::string_view pattern) {
  const auto fits = [&](const std::string& name) { return matches_wildcards(name, pattern); };
  return fits(weight.name) || std::ranges::any_of(weight.layers, fits);
}

}  // namespace falconet::train
