// `falconet quantise`: reads the data, quantises the model, writes it and reports.

#include "quantise/command.hpp"

#include "files/file.hpp"
#include "message.hpp"
#include "ports.hpp"
#include "progress.hpp"
#include "quantise/examples.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

/// Finds before any time is spent what would keep the result from being written.
void check_output(const Options& options, const QuantiseOptions& settings, const Model& model) {
  const std::string& path = options.output;
  const std::string own = is_tflite(model) ? ".tflite" : ".onnx";
  if (extension_of(path) != own) {
    fail("can't write ", path, ": quantising keeps the model's format and converts to no other, ",
         "so give a name that ends in ", own);
  }
  for (const std::string& source :
       {options.model, options.labels, settings.data, settings.validation}) {
    std::error_code absent;
    if (fs::equivalent(path, source, absent))
      fail("can't write ", path, ": the command reads that file; choose another name");
  }
  if (fs::is_directory(path)) fail("can't write ", path, ": it is a folder");
  if (!fs::is_directory(fs::absolute(path).parent_path()))
    fail("can't write ", path, ": its folder doesn't exist");
}

const Samples& held_out_part(const ExampleFile& file) {
  return file.splits().validation ? *file.splits().validation : file.splits().training;
}

/// The metadata with which `run` prepares pictures for the result as they were for calibration.
std::map<std::string, std::string> normalisation_to_save(const Examples& examples,
                                                         const Options& options,
                                                         const QuantiseOptions& settings) {
  // An 8-bit input without metadata would be given raw pixels.
  const bool matters = !options.mean.empty() || !options.deviation.empty() || !settings.io.empty();
  return matters ? examples.normalisation() : std::map<std::string, std::string>();
}

}  // namespace

void quantise_file(const Options& options, QuantiseOptions settings) {
  QuantiserOptions& chosen = settings.quantiser;
  if (settings.data.empty() && chosen.weights.empty()) {
    fail("8-bit activations need examples of the model's inputs: give --data, or --weights to ",
         "quantise only the weights");
  }
  const Model model = open_model(options);
  check_output(options, settings, model);

  std::optional<ExampleFile> data_file, validation_file;
  std::optional<Examples> calibration, validation;
  if (!settings.data.empty()) {
    data_file.emplace(settings.data, model);
    calibration.emplace(*data_file, data_file->splits().training, settings.samples, model, options);
  }
  if (!settings.validation.empty()) validation_file.emplace(settings.validation, model);
  if (std::optional<ExampleFile>& file = validation_file ? validation_file : data_file) {
    validation.emplace(*file, held_out_part(*file), settings.validation_samples, model, options);
    validation->use_labels(model, options);
    chosen.validation = validation->data();
  }

  chosen.bias_correction = !settings.no_bias_correction;
  if (!settings.io.empty()) {
    chosen.io = settings.io == "int8"    ? DType::int8
                : settings.io == "uint8" ? DType::uint8
                                         : DType::float32;
  }
  chosen.session = session_options(model, options);
  std::optional<Progress> progress;
  chosen.progress = [&](std::string_view phase, size_t done, size_t total) {
    if (done == 1) progress.emplace(total, "step", phase);
    progress->advance();
  };
  const QuantiserResult result =
      quantise_model(model, calibration ? calibration->data() : ExampleData(), chosen);
  progress.reset();

  std::map<std::string, std::string> metadata;
  if (calibration) metadata = normalisation_to_save(*calibration, options, settings);
  result.model.save(options.output, metadata);
  if (options.json) return print_json(quantiser_json(result, options.output));
  print_quantiser_report(result, options.output);
}

}  // namespace falconet::cli
