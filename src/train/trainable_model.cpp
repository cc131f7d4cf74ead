#include "train/trainable_model.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "backends/backend.hpp"
#include "base/file_image.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/open_dimensions.hpp"
#include "passes/rules.hpp"
#include "passes/translator.hpp"
#include "runtime/ports.hpp"
#include "train/arguments.hpp"
#include "train/batch.hpp"
#include "train/gradient.hpp"
#include "train/random.hpp"

namespace falconet::train {
namespace {

/// Thrown when a layer's translation reads the contents of a value that depends on parameters,
/// which are graph inputs and so have no contents yet. `parameters` marks the ones that it depends
/// on.
struct NeededAsConstants : Error {
  NeededAsConstants(const Operator& op, std::vector<bool> needed)
      : Error(Kind::unsupported,
              text("{} needs its weights to be constant; freeze them", label_of(op))),
        parameters(std::move(needed)) {}

  std::vector<bool> parameters;
};

/// For each of the graph's inputs, whether `value` depends on it.
std::vector<bool> inputs_behind(Value value) {
  Graph& graph = value.graph();
  graph.outputs = {value};
  const Uses uses(graph);
  std::vector<bool> used;
  for (const Value& input : graph.inputs()) used.push_back(uses.is_used(input));
  return used;
}

/// Adds all the layers of a region to `graph`, and returns the region's outputs. Training needs one
/// graph, so a layer that would cut the run into stages is refused.
Values translate_region(Translator& translator, const Region& region, Graph& graph,
                        const Values& arguments, bool has_states) {
  SlotValues scope(region, graph, has_states);
  scope.write(region.inputs, arguments);
  for (size_t i = 0; i < region.operators.size(); ++i) {
    try {
      if (scope.needs(i)) translator.apply(region.operators[i], scope);
    } catch (const StageCut& cut) {
      if (cut.wanted) {
        const std::vector<bool> used = inputs_behind(cut.wanted);
        const auto parameters = used.begin() + std::ssize(arguments);
        if (std::find(used.begin(), used.end(), true) >= parameters &&
            std::find(parameters, used.end(), true) != used.end()) {
          throw NeededAsConstants(region.operators[i], {parameters, used.end()});
        }
      }
      unsupported(
          "{} can't be trained through: its shapes, branches or number of turns depend on "
          "the data, or it is a loop too long to unroll",
          label_of(region.operators[i]));
    }
  }
  return scope.read(region.outputs);
}

/// The operator of `region` that a node came from, or null. Names needn't be unique, but an origin
/// is a view of its operator's own string.
const Operator* operator_behind(const Node& node, const Region& region) {
  for (const Operator& op : region.operators) {
    const char* own = (op.name.empty() ? op.kind : op.name).data();
    if (!node.origins.empty() && node.origins[0].data() == own) return &op;
  }
  return nullptr;
}

/// The input of the last dense layer or convolution before `output`, as float32 [batch, features].
/// `replaced`, unless it is null, receives a description of that layer of `region`.
Value features_behind(Value output, SymInt batch, const Region& region, ReplacedLayer* replaced) {
  output.graph().outputs = {output};
  const Uses uses(output.graph());
  const auto& nodes = uses.live_nodes();
  const auto last = std::find_if(nodes.rbegin(), nodes.rend(),
                                 [](const Node* node) { return passes::is_contraction(*node); });
  expect(last != nodes.rend(),
         "the model has no dense layer or convolution for `classes` to replace");
  const Value scores = (*last)->outputs[0];
  const bool is_convolution = (*last)->as<ops::MatMul>() == nullptr;
  const bool is_pooled = scores.size() > output.size() && is_convolution && scores.dim(0) == batch;
  Value x = (*last)->inputs[0];
  expect(output.size() == batch * scores.dim(-1) && (is_pooled || scores.size() == output.size()),
         "`classes` replaces a layer that scores each class once for each sample, but the last one "
         "gives {} for the output {}",
         scores.type(), output.type());
  if (!is_float(x.dtype()) && !x.type().is_quantised()) {
    unsupported(
        "`classes` can't replace a dynamically quantised layer; start from the float model");
  }
  // That rounding belongs to the quantised weights that are replaced.
  if (passes::made_by<ops::RoundTo8Bits>(x)) x = passes::input_of(x);
  if (replaced != nullptr)
    *replaced = {operator_behind(**last, region), x.dtype(), x.dim(-1), is_convolution, is_pooled};
  x = ops::cast(ops::dequantise(x), DType::float32);
  if (!is_pooled) return ops::reshape(x, {batch, -1});
  return ops::reduce(ops::Reduction::mean, ops::reshape(x, {batch, -1, x.dim(-1)}), {1}, false);
}

/// Mixes in each layer's kind and constant inputs, including those of nested regions.
void mix_constants(Digest& digest, const Region& region, std::set<const Region*>& seen) {
  if (!seen.insert(&region).second) return;
  for (const Operator& op : region.operators) {
    digest.mix(op.kind);
    for (const Slot slot : op.inputs) {
      if (slot == no_slot || !region.slots[slot].constant) continue;
      digest.mix(region.slots[slot].constant->bytes().span());
    }
    if (const auto* call = std::get_if<Call>(&op.action)) mix_constants(digest, *call->body, seen);
    if (const auto* loop = std::get_if<Loop>(&op.action)) mix_constants(digest, *loop->body, seen);
    if (const auto* branches = std::get_if<If>(&op.action)) {
      mix_constants(digest, *branches->then_body, seen);
      mix_constants(digest, *branches->else_body, seen);
    }
  }
}

/// While it exists, each guard on the formulas in `types` names the layer being added to `graph`.
class LayerNaming {
 public:
  LayerNaming(const std::vector<Type>& types, const Graph& graph) {
    for (const Type& type : types) {
      for (const SymInt extent : type.shape) {
        if (extent.is_symbolic()) trace_ = extent.formula()->trace;
      }
    }
    if (trace_ == nullptr) return;
    trace_->current_layer = [&graph] { return graph.origins.empty() ? "" : graph.origins.front(); };
  }
  LayerNaming(const LayerNaming&) = delete;
  LayerNaming& operator=(const LayerNaming&) = delete;
  ~LayerNaming() {
    if (trace_ != nullptr) trace_->current_layer = nullptr;
  }

 private:
  ShapeTrace* trace_ = nullptr;
};

/// Gives the first axis of every input one name, since they all have the batch's extent.
std::vector<TensorInfo> with_one_batch(std::vector<TensorInfo> inputs) {
  const std::string& declared = inputs[0].dimension_names[0];
  const std::string name = declared.empty() ? "batch" : declared;
  for (TensorInfo& input : inputs) input.dimension_names[0] = name;
  return inputs;
}

constexpr std::string_view classifier = "classifier";

}  // namespace

TrainableModel::TrainableModel(Model source_model, const TrainerOptions& options, Purpose purpose)
    : model(runnable(std::move(source_model))),
      loss(loss_named(options.loss)),
      options_(options),
      purpose_(purpose),
      chosen_output_(options.output.empty() ? 0 : model.output_index(options.output)),
      exposed_(expose_weights(model.impl()->source)),
      inputs_(model.inputs()) {
  constexpr int64_t max_classes = 1 << 24;
  expect(options.classes >= 0 && options.classes <= max_classes,
         "`classes` is {}, but must be from 1 to {}, or 0 to keep the model's classifier",
         options.classes, max_classes);
  expect(!inputs_.empty() && !model.outputs().empty(),
         "a model needs an input and an output to train");
  const char* work = purpose == Purpose::training ? "training" : "conversion";
  for (TensorInfo& input : inputs_) {
    if (!input.shape || input.shape->empty()) {
      unsupported("input '{}' declares no first axis, which {} needs for the batch", input.name,
                  work);
    }
    const int64_t extent = std::exchange(input.shape->front(), -1);
    const int64_t batch = model.inputs()[0].shape->front();
    if (std::max<int64_t>(extent, 1) != std::max<int64_t>(batch, 1) && extent >= 0) {
      unsupported(
          "{} needs the batch as the first axis of every input, but that of '{}' has "
          "the extent {}, unlike that of '{}'",
          work, input.name, extent, inputs_[0].name);
    }
  }
  if (purpose == Purpose::training) choose_weights();
  is_for_one_sample_ = model.inputs()[0].shape->front() == 1;
  const std::unique_ptr<Graph> graph = trial();
  if (purpose == Purpose::conversion) {
    is_for_one_sample_ = is_for_one_sample_ || output_ignores_batch();
    outputs_ = model.outputs();
    return;
  }
  const Scores scores(loss, graph->outputs[output_index()]);
  const Values sources(graph->inputs().begin() + std::ssize(inputs_), graph->inputs().end());
  std::vector<bool> has_gradient;
  for (const Value& g : gradients(scores.values, graph->input(scores.values.type()), sources)) {
    has_gradient.push_back(static_cast<bool>(g));
  }
  keep_parameters(has_gradient);
  is_for_one_sample_ = is_for_one_sample_ || output_ignores_batch();
  describe_outputs(scores.values.shape());
  describe_parameters(sources);
  check_patterns();
}

void TrainableModel::choose_weights() {
  for (size_t i = 0; i < exposed_.weights.size(); ++i) {
    const auto fits = [&](const std::string& pattern) {
      return matches(exposed_.weights[i], pattern);
    };
    const bool trains =
        options_.train.empty() ? options_.classes == 0 : std::ranges::any_of(options_.train, fits);
    if (trains && std::ranges::none_of(options_.freeze, fits)) chosen_.push_back(i);
  }
}

void TrainableModel::keep_parameters(const std::vector<bool>& kept) {
  std::vector<size_t> rest;
  for (size_t i = 0; i < chosen_.size(); ++i) {
    if (kept[i]) rest.push_back(chosen_[i]);
  }
  chosen_ = std::move(rest);
}

/// Traces the model for the first time, with extents for its open dimensions that it accepts. Any
/// parameter that a layer needs as a constant is frozen.
std::unique_ptr<Graph> TrainableModel::trial() {
  std::vector<TensorInfo> inputs = inputs_;
  for (TensorInfo& input : inputs) {
    input.shape->front() = std::max<int64_t>(model.inputs()[0].shape->front(), 1);
  }
  std::unique_ptr<Graph> graph;
  const auto translate = [&](const passes::SymbolicInputs& given) {
    for (graph.reset(); !graph;) {
      try {
        graph = trace(input_types(given.shapes));
      } catch (NeededAsConstants& needed) {
        needed.parameters.flip();
        keep_parameters(needed.parameters);
      }
    }
  };
  // Some gradients hold tables that grow with the extents, so small ones are quicker.
  constexpr int64_t preferred_extent = 64;
  const passes::SymbolicInputs accepted =
      passes::trace_open(passes::OpenDimensions(inputs), translate, preferred_extent);
  std::vector<SymShape> shapes;
  for (const SymShape& shape : accepted.shapes) {
    shapes.emplace_back(shape.hints());
    trial_shapes_.emplace_back(shape.hints()).front() = 1;
  }
  // The formulas last only as long as their trace.
  return accepted.symbols.empty() ? std::move(graph) : trace(input_types(shapes));
}

std::vector<Type> TrainableModel::input_types(const std::vector<SymShape>& shapes) const {
  std::vector<Type> types;
  for (size_t i = 0; i < shapes.size(); ++i) {
    types.emplace_back(type_of(inputs_[i], shapes[i].hints()).element(), shapes[i]);
  }
  return types;
}

/// Whether the model declares an open batch, but its output's first extent is something else. One
/// batch size can't tell, since a fixed extent may happen to equal it.
bool TrainableModel::output_ignores_batch() const {
  if (model.inputs()[0].shape->front() >= 0) return false;
  bool ignores = false;
  try {
    passes::trace_open(
        passes::OpenDimensions(with_one_batch(inputs_)), [&](const passes::SymbolicInputs& given) {
          const std::unique_ptr<Graph> graph = specialise(input_types(given.shapes), {});
          const Value output = graph->outputs[output_index()];
          const SymInt batch = given.symbols[0];
          ignores = output.rank() == 0 || output.dim(0) != batch;
        });
  } catch (const Error&) {
    return false;  // The model may still suit a real batch, so `trace` tries each one.
  }
  return ignores;
}

void TrainableModel::describe_outputs(const Shape& tried) {
  TensorInfo info = model.outputs()[chosen_output_];
  info = {info.name, DType::float32, tried, {}, info.dimension_names};
  const bool has_other_open_axes = std::ranges::any_of(
      inputs_, [](const TensorInfo& input) { return std::ranges::count(*input.shape, -1) > 1; });
  if (has_other_open_axes && options_.classes == 0) {
    const auto shapes_for = [&](const passes::SymbolicInputs& given) {
      return std::vector<SymShape>{
          trace(input_types(given.shapes))->outputs[output_index()].shape()};
    };
    passes::DeclaredShape inferred;
    try {
      inferred = passes::infer_shapes(with_one_batch(inputs_), shapes_for).front();
    } catch (const Error&) {
      inferred = {};  // The model suits none of the hints, so nothing is known to be fixed.
    }
    if (!inferred.shape || inferred.shape->size() != tried.size()) {
      inferred = {Shape(tried.size(), -1), std::vector<std::string>(tried.size())};
    }
    // What the file declares comes first.
    const std::optional<Shape>& declared = model.outputs()[chosen_output_].shape;
    const bool is_usable = declared && declared->size() == tried.size();
    if (!is_usable) info.dimension_names.assign(tried.size(), "");
    for (size_t axis = 1; axis < tried.size(); ++axis) {
      if (!is_usable || (*declared)[axis] != tried[axis]) {
        (*info.shape)[axis] = (*inferred.shape)[axis];
      }
      if (info.dimension_names[axis].empty()) {
        info.dimension_names[axis] = inferred.dimension_names[axis];
      }
    }
  }
  info.shape->front() = -1;
  fit_dimension_names(info);
  outputs_ = options_.classes > 0 ? std::vector<TensorInfo>(1) : model.outputs();
  outputs_[output_index()] = std::move(info);
}

void TrainableModel::describe_parameters(const Values& tried) {
  for (const size_t i : chosen_) {
    parameters_.push_back(
        {exposed_.weights[i].name, DType::float32, exposed_.weights[i].type.shape});
    fit_dimension_names(parameters_.back());
  }
  if (options_.classes == 0) return;
  for (const auto& [part, value] : {std::pair{"weight", tried.end()[-2]}, {"bias", tried.back()}}) {
    const std::string name = text("{}.{}", classifier, part);
    // The model may use these names for a layer that stays.
    for (TensorInfo& other : parameters_) {
      if (other.name == name) other.name = "model." + name;
    }
    parameters_.push_back({name, DType::float32, value.shape()});
    fit_dimension_names(parameters_.back());
  }
}

void TrainableModel::check_patterns() const {
  const Weight head{text("{}.weight", classifier),
                    {std::string(classifier), text("{}.bias", classifier)}};
  const auto check = [&](const std::string& pattern) {
    const auto fits = [&](const Weight& weight) { return matches(weight, pattern); };
    if (std::ranges::any_of(exposed_.weights, fits) || (options_.classes > 0 && fits(head))) return;
    constexpr size_t most_listed = 6;
    const size_t count = exposed_.weights.size();
    std::string names;
    for (size_t i = count - std::min(count, most_listed); i < count; ++i) {
      names += text("{} '{}'", names.empty() ? " The last are" : ",", exposed_.weights[i].name);
    }
    fail(Error::Kind::invalid_argument,
         "the pattern '{}' matches none of the model's {} float weights, or their layers; it must "
         "match a whole name, with * for any text.{}",
         pattern, count, names);
  };
  std::ranges::for_each(options_.train, check);
  std::ranges::for_each(options_.freeze, check);
  expect(!parameters_.empty(),
         "nothing is left to train: the output depends on no float weight that is chosen. To train "
         "a quantised model, give it a new classifier with `classes` (--new-classifier), or choose "
         "its layers with `train` (--train '*')");
}

Bytes TrainableModel::initial_value(size_t parameter) const {
  const int64_t size = element_count(*parameters_[parameter].shape);
  if (parameter > chosen_.size()) return Bytes::zeros(size * sizeof(float));
  if (parameter == chosen_.size()) {
    // The new classifier's weights start small, so that the first training steps send no large
    // gradients into the pretrained layers.
    std::mt19937_64 bits(options_.seed);
    return normal_numbers(bits, size, 0.01);
  }
  const Weight& weight = exposed_.weights[chosen_[parameter]];
  Graph graph(evaluate);
  return ops::widened(graph.constant(weight.type, weight.contents)).bytes();
}

std::unique_ptr<Graph> TrainableModel::specialise(const std::vector<Type>& types,
                                                  const std::vector<SharedConstant>& values,
                                                  ReplacedLayer* replaced) const {
  auto graph = std::make_unique<Graph>(evaluate);
  const ImportedModel& source = model.impl()->source;
  const LayerNaming naming(types, *graph);
  Values arguments;
  for (size_t i = 0; i < types.size(); ++i) {
    const Value x = graph->input(types[i]);
    const Type needed = type_of(inputs_[i], x.shape().hints());
    arguments.push_back(x.dtype() == needed.dtype ? x : ops::quantise(x, needed));
  }
  size_t next = 0;
  const auto parameter = [&](const Shape& shape) {
    const Type type(DType::float32, shape);
    return values.empty() ? graph->input(type) : graph->constant(type, values.at(next++));
  };

  // Every batch starts from the model's initial state.
  Translator translator(*graph, 0);
  for (const StateInfo& state : source.states) {
    translator.states.push_back(state.initial ? graph->constant(state.type, state.initial)
                                              : Value());
  }
  for (size_t i = 0; i < exposed_.weights.size(); ++i) {
    const Weight& weight = exposed_.weights[i];
    translator.states.push_back(std::ranges::binary_search(chosen_, i)
                                    ? ops::cast(parameter(weight.type.shape), weight.type.dtype)
                                    : graph->constant(weight.type, weight.contents));
  }
  graph->resolve = [](Value value) {
    // There is no next stage, so what is `carried` stays as it is.
    return value.is_sequence() ? value.items().front() : throw StageCut{value};
  };
  if (source.initialiser) translate_region(translator, *source.initialiser, *graph, {}, true);
  Values outputs =
      translate_region(translator, *exposed_.main, *graph, arguments, !source.states.empty());
  graph->resolve = nullptr;

  if (options_.classes > 0) {
    graph->origins = {classifier};
    const Value features =
        features_behind(outputs[chosen_output_], types[0].shape[0], *exposed_.main, replaced);
    const Value weights = parameter({options_.classes, features.dim(1)});
    ops::MatMul dense;
    dense.transpose_b = true;
    outputs = {
        activate(loss, ops::matmul(features, weights, parameter({options_.classes}), dense))};
  }
  graph->outputs = outputs;
  // The loss is computed from the logits, so a softmax that is spelt out in primitives must be
  // recognised first.
  constexpr passes::RewriteRule rules[] = {passes::recognise_softmax};
  std::unique_ptr<Graph> rewritten = passes::apply_rules(*graph, Uses(*graph), rules);
  return rewritten ? std::move(rewritten) : std::move(graph);
}

std::unique_ptr<Graph> TrainableModel::trace(const std::vector<Type>& types,
                                             const std::vector<SharedConstant>& values) const {
  const SymInt batch = types[0].shape[0];
  const int64_t declared = model.inputs()[0].shape->front();
  if (!is_for_one_sample_) {
    try {
      std::unique_ptr<Graph> graph = specialise(types, values);
      const Value output = graph->outputs[output_index()];
      if (output.rank() > 0 && output.dim(0) == batch) return graph;
      require(declared <= 1, "its output is {}, whose first axis isn't the batch", output.type());
    } catch (const NeededAsConstants&) {
      throw;
    } catch (const Error& error) {
      // Converters declare an open batch even in models that work only with a batch of 1. Those
      // get a second try below, where the graph for one sample is batched.
      if (declared > 1 && purpose_ == Purpose::conversion) {
        unsupported(
            "conversion opens the first axis as the batch, but the model works only with its "
            "own extent of {}: {}. Give its inputs a first axis of 1, or an open one",
            declared, error.what());
      }
      if (declared > 1) {
        unsupported(
            "the model is saved with a first axis of {}, and can't train on a batch of {}: "
            "{}. Save it with a batch of 1, or an open one",
            declared, batch, error.what());
      }
    }
  }
  std::vector<Type> sample = types;
  for (Type& type : sample) type.shape[0] = 1;
  return with_batch(*specialise(sample, values), types.size(), batch);
}

onnx::Export TrainableModel::exported(const std::vector<SharedConstant>& values,
                                      const std::vector<Shape>& sample_shapes,
                                      const std::map<std::string, std::string>& metadata) const {
  return onnx::export_model(
      [&](const std::vector<SymShape>& shapes) { return trace(input_types(shapes), values); },
      {inputs_, outputs_, sample_shapes, metadata});
}

TrainingResult TrainableModel::result_of(const std::vector<SharedConstant>& values) const {
  TrainingResult result;
  for (size_t i = 0; i < chosen_.size(); ++i) {
    const Weight& weight = exposed_.weights[chosen_[i]];
    Graph graph(evaluate);
    const Value trained = graph.constant({DType::float32, weight.type.shape}, values[i]);
    result.weights.push_back({&weight, ops::cast(trained, weight.type.dtype).bytes()});
  }
  if (options_.classes == 0) return result;

  std::vector<SymShape> shapes(trial_shapes_.begin(), trial_shapes_.end());
  for (SymShape& shape : shapes) shape[0] = std::max<int64_t>(model.inputs()[0].shape->front(), 1);
  ReplacedLayer replaced;
  specialise(input_types(shapes), {}, &replaced);
  if (replaced.layer == nullptr) unsupported("the old classifier lies in a branch, loop or call");
  result.classifier = {replaced,
                       chosen_output_,
                       loss,
                       *parameters_[chosen_.size()].shape,
                       values[chosen_.size()]->bytes(),
                       values.back()->bytes()};
  return result;
}

bool TrainableModel::file_takes_other_batches() const {
  // One size can't tell, since a fixed extent may happen to equal it.
  for (const int64_t more : {1, 2}) {
    const int64_t batch = model.inputs()[0].shape->front() + more;
    std::vector<SymShape> shapes(trial_shapes_.begin(), trial_shapes_.end());
    for (SymShape& shape : shapes) shape[0] = batch;
    try {
      const std::unique_ptr<Graph> graph = specialise(input_types(shapes), {});
      const auto has_batch = [&](Value y) { return y.rank() > 0 && y.dim(0) == batch; };
      if (!std::ranges::all_of(graph->outputs, has_batch)) return false;
    } catch (const Error&) {
      return false;
    }
  }
  return true;
}

ModelIdentity TrainableModel::identity() const {
  Digest frozen;
  std::set<const Region*> seen;
  mix_constants(frozen, *exposed_.main, seen);
  for (size_t i = 0; i < exposed_.weights.size(); ++i) {
    if (!std::ranges::binary_search(chosen_, i))
      frozen.mix(exposed_.weights[i].contents->bytes().span());
  }
  const std::map<std::string, Bytes>& files = model.impl()->source.files;
  // The output's name tells apart the signatures of one TFLite file.
  Digest file = Digest().mix(model.outputs()[chosen_output_].name);
  for (const auto& [name, bytes] : files) file.mix(FileImage::pinned(bytes).span());
  return {files.empty() ? "" : file.hexadecimal(), frozen.hexadecimal()};
}

}  // namespace falconet::train
