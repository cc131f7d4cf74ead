// `falconet train`: reads the data, opens or makes the model, names its classes, trains it and
// writes it.

#include "train/command.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "files/file.hpp"
#include "files/labels.hpp"
#include "message.hpp"
#include "platform/replace_file.hpp"
#include "ports.hpp"
#include "train/classes.hpp"
#include "train/loop.hpp"
#include "train/targets.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;
using Metadata = std::map<std::string, std::string>;

/// Fills in the default paths, and refuses those that would overwrite something else.
void resolve_paths(const Options& options, TrainOptions& settings) {
  const auto names_model = [](const std::string& path) {
    return extension_of(path) == ".onnx" || extension_of(path) == ".tflite";
  };
  if (!names_model(options.output)) {
    fail("can't write ", options.output, ": -o writes a .onnx or .tflite file");
  }
  for (const std::string& path : {settings.history, settings.checkpoint}) {
    if (names_model(path)) fail("can't write ", path, ": only -o writes a model");
  }
  const auto beside = [&](const char* extension) {
    return fs::path(options.output).replace_extension(extension).string();
  };
  if (settings.history.empty()) {
    settings.history = beside(".csv");
    // The user's own data may have that name.
    if (fs::is_regular_file(settings.history) &&
        !read_file(settings.history).starts_with("epoch,steps,")) {
      fail("can't write ", settings.history, ": it isn't a history; give another --history");
    }
  }
  if (settings.checkpoint.empty()) settings.checkpoint = beside(".checkpoint");

  std::set<fs::path> taken;
  const auto take = [&](const std::string& path) {
    if (path.empty()) return true;
    std::error_code unnamed;  // As a pipe is.
    return taken.insert(fs::weakly_canonical(fs::absolute(path), unnamed)).second || unnamed;
  };
  for (const std::string& path :
       {options.model, options.labels, settings.data, settings.validation})
    take(path);
  for (const std::string& path : {options.output, settings.history, settings.checkpoint}) {
    if (!take(path)) fail("can't write ", path, ": that file has another purpose in this run");
    const fs::path folder = fs::absolute(path).parent_path();
    if (fs::is_directory(path)) fail("can't write ", path, ": it is a folder");
    if (!fs::is_directory(folder)) fail("can't write ", path, ": its folder doesn't exist");
  }
  if (settings.resume && !fs::exists(settings.checkpoint)) {
    fail("there is no ", settings.checkpoint, " to resume from: give the same -o or --checkpoint ",
         "as before, or leave out --resume");
  }
  std::error_code absent;
  if (!settings.resume && fs::last_write_time(settings.checkpoint, absent) >
                              fs::last_write_time(options.output, absent)) {
    notice(concat("starting afresh, though --resume would continue from ", settings.checkpoint));
  }
}

DataSet read_all_data(const TrainOptions& settings, const std::optional<Model>& model) {
  Names inputs;
  for (size_t i = 0; model && i < model->inputs().size(); ++i)
    inputs.push_back(model->inputs()[i].name);
  DataSet data = read_data(settings.data, inputs);
  if (!settings.validation.empty()) {
    DataSet other = read_data(settings.validation, inputs);
    data.validation = std::move(other.validation ? *other.validation : other.training);
  }
  return data;
}

/// The shape of one sample for a new MLP. It is the data's own shape rather than a flat vector, so
/// that `run` can give the trained model an image.
Shape mlp_sample_shape(const Samples& samples, int64_t width) {
  if (samples.files.empty()) {
    const Shape shape = sample_shape(samples.arrays[0].tensor.shape());
    if (element_count(shape) == width) return shape;
    fail("--mlp starts with ", width, " inputs, but a sample in ", samples.source, " has ",
         element_count(shape));
  }
  const Image first = decode_image(read_file(samples.files[0]), samples.files[0], 1);
  const Shape own{static_cast<int64_t>(first.height), static_cast<int64_t>(first.width)};
  for (const bool is_own_size : {true, false}) {
    for (const int64_t channels : {1, 3}) {
      const int64_t side = std::llround(std::sqrt(static_cast<double>(std::max<int64_t>(width, 0)) /
                                                  static_cast<double>(channels)));
      Shape shape = is_own_size ? own : Shape{side, side};
      shape.push_back(channels);
      if (element_count(shape) == width) return shape;
    }
  }
  fail("--mlp starts with ", width, " inputs, which suit neither ", samples.files[0], " (",
       first.width, " x ", first.height, ") nor a square image, in grey or RGB");
}

int64_t new_classifier_width(const DataSet& data, const Options& options, const std::string& loss) {
  int64_t count = outputs_needed(data.training, loss);
  if (!data.training.classes.empty()) return count;
  if (data.validation) count = std::max(count, outputs_needed(*data.validation, loss));
  // The last classes may have no samples.
  return options.labels.empty() ? count
                                : std::max<int64_t>(count, read_labels(options.labels).size());
}

/// Decides the class index of each image folder, and returns the class names if they are known.
Names resolve_classes(DataSet& data, const Options& options, const Model& model, bool is_new,
                      size_t count) {
  // The model's own labels don't name the classes of a new classifier.
  const Names known =
      is_new && options.labels.empty() ? Names() : class_names(options, model, count);
  Samples& training = data.training;
  const auto is_known = [&](const std::string& name) {
    return std::ranges::count(known, name) > 0;
  };
  if (!training.classes.empty() && std::ranges::all_of(training.classes, is_known)) {
    renumber(training, known);
  } else if (!training.classes.empty() && training.classes.size() != count) {
    fail(training.source, " has ", counted(training.classes.size(), "class folder"),
         ", but the model has ", count,
         " classes: give --new-classifier, or an --mlp that ends in ", training.classes.size());
  } else if (!training.classes.empty() && !options.labels.empty()) {
    notice(concat("--labels renames the folders in order: '", training.classes[0], "' is '",
                  known[0], "', and so on"));
  }
  if (data.validation && !data.validation->classes.empty()) {
    if (!training.classes.empty() || !known.empty()) {
      renumber(*data.validation, training.classes.empty() ? known : training.classes);
    }
  }
  return training.classes.empty() || !options.labels.empty() ? known : training.classes;
}

/// The number of classes that the output has, or 0 if its shape doesn't tell, as for a
/// segmentation. A single probability stands for two classes.
size_t class_count(const TensorInfo& output, const std::string& loss) {
  Shape extents = sample_shape(output.shape.value_or(Shape{-1, -1}));
  std::erase(extents, 1);
  if (extents.empty()) return loss == "binary_cross_entropy" ? 2 : 1;
  return extents.size() == 1 ? std::max<int64_t>(extents[0], 0) : 0;
}

/// The model's own metadata, such as its licence, for a file that is built afresh.
Metadata carried_metadata(const Model& model) {
  Metadata metadata;
  try {
    metadata = model.metadata();
  } catch (const Error& error) {
    notice(concat(error.what(), ". It isn't exported"));
  }
  metadata.erase("labels");
  metadata.erase("labels_file");
  return metadata;
}

void add_labels(Metadata& metadata, const Names& classes) {
  for (const std::string& name : classes) {
    metadata["labels"] += concat(&name == classes.data() ? "" : "\n", name);
  }
}

/// Writes the model once before training, so that a layer that can't be written or a folder that
/// can't be written to is reported before any time is spent.
void try_writing(Trainer& trainer, const BatchLoader& batches, bool converts,
                 const std::string& output) {
  trainer.predict(batches.load(index_range(1)).inputs);  // This settles any open dimensions.
  const fs::path trial = platform::draft_path_beside(output);
  if (converts) {
    trainer.export_onnx(trial);
  } else {
    trainer.model();
    write_file(trial.string(), "");
  }
  fs::remove(trial);
}

}  // namespace

void train(const Options& options, TrainOptions settings) {
  if (options.model.empty() && settings.mlp.empty()) {
    fail("there is nothing to train: give a model file, or a new network such as --mlp 784,128,10");
  }
  resolve_paths(options, settings);
  std::optional<Model> model;
  if (settings.mlp.empty()) model = open_model(options);
  if (extension_of(options.output) == ".tflite" && !(model && is_tflite(*model))) {
    fail("can't write ", options.output, ": Falconet doesn't convert other models to TFLite. ",
         "Give a name that ends in .onnx, or train a .tflite file");
  }
  DataSet data = read_all_data(settings, model);
  TrainerOptions& chosen = settings.trainer;
  if (!model)
    model = make_mlp(settings.mlp, chosen.seed, mlp_sample_shape(data.training, settings.mlp[0]));

  auto [kept, held] = split(data.training, data.validation ? 0 : settings.split, chosen.seed);
  chosen.total_steps = settings.epochs * ((std::ssize(kept) + settings.batch - 1) / settings.batch);
  if (chosen.accumulate > chosen.total_steps) {
    fail("--accumulate ", chosen.accumulate, " is more than the run's ", chosen.total_steps,
         " steps");
  }
  if (chosen.schedule != "constant" && chosen.warmup_steps >= chosen.total_steps) {
    fail("--warmup ", chosen.warmup_steps, " must be less than the run's ", chosen.total_steps,
         " steps");
  }
  if (settings.new_classifier) chosen.classes = new_classifier_width(data, options, chosen.loss);
  chosen.session = {.backend = options.backend,
                    .fallback = !options.no_fallback,
                    .threads = options.threads,
                    .log = notice,
                    .fast_math = !options.no_fast_math};
  Trainer trainer(*model, chosen);

  const TensorInfo& output = trainer.output();
  const Names classes = resolve_classes(data, options, *model, settings.new_classifier,
                                        class_count(output, chosen.loss));
  const auto batches_of = [&](const Samples& samples) {
    return BatchLoader(samples, targets_for(samples, output, chosen.loss), *model, options);
  };
  const BatchLoader all = batches_of(data.training);
  const BatchLoader training = all.part(std::move(kept));
  const BatchLoader validation =
      data.validation ? batches_of(*data.validation) : all.part(std::move(held));
  const bool converts = is_tflite(*model) && extension_of(options.output) == ".onnx";
  Metadata metadata = converts ? carried_metadata(*model) : Metadata();
  // Labels that haven't changed stay as the file has them, with any translations.
  if (converts || settings.new_classifier || classes != class_names({}, *model, classes.size()))
    add_labels(metadata, classes);
  for (const auto& [key, value] : training.normalisation()) metadata[key] = value;
  try_writing(trainer, training, converts, options.output);

  run_epochs(trainer, training, validation, settings);
  if (converts) {
    trainer.export_onnx(options.output, metadata);
  } else {
    trainer.model(/*opens_batch=*/true).save(options.output, metadata);
  }
  print(concat("wrote ", options.output, " and ", settings.history));
}

}  // namespace falconet::cli
