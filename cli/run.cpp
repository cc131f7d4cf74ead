#include <algorithm>
#include <cmath>

#include "classes.hpp"
#include "commands.hpp"
#include "elements.hpp"
#include "files/file.hpp"
#include "files/npy.hpp"
#include "files/npz.hpp"
#include "inputs.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr size_t most_listed_values = 10;

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

/// Called before the run, so that a mistake costs no time, and can't overwrite a model or a photo.
void check_output_path(const std::string& path, size_t outputs) {
  const std::string extension = extension_of(path);
  if (extension == ".npy" && outputs != 1) {
    fail("a .npy file holds one array, but the model has ", outputs, " outputs: write a .npz file");
  }
  if (!extension.empty() && extension != ".npy" && extension != ".npz") {
    fail("can't write ", path, ": -o writes .npz and .npy files");
  }
}

void write_outputs(const std::string& path, std::span<const TensorInfo> infos,
                   std::span<const Tensor> outputs) {
  if (extension_of(path) == ".npy") return write_file(path, to_npy(outputs[0]));
  std::vector<NamedTensor> arrays(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) arrays[i] = {infos[i].name, outputs[i]};
  write_file(path, to_npz(arrays));
}

std::string summary_of(const std::vector<double>& values) {
  if (values.empty()) return "empty";
  if (values.size() <= most_listed_values) {
    std::string list;
    for (const double value : values) list += concat(list.empty() ? "" : " ", value);
    return list;
  }
  double least = INFINITY, sum = 0;
  size_t best = 0, numbers = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) continue;
    if (numbers++ == 0 || values[i] > values[best]) best = i;
    least = std::min(least, values[i]);
    sum += values[i];
  }
  if (numbers == 0) return "all NaN";
  return concat("min ", least, ", mean ", sum / static_cast<double>(numbers), ", max ",
                values[best], " at ", best,
                numbers < values.size() ? concat(", ", values.size() - numbers, " NaN") : "");
}

void print_summaries(std::span<const TensorInfo> infos, std::span<const Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const char* reading = infos[i].quantisation                    ? "dequantised: "
                          : outputs[i].dtype() == DType::complex64 ? "magnitudes: "
                                                                   : "";
    print(concat(infos[i].name, ": ", describe(outputs[i]), "\n  ", reading,
                 summary_of(real_values(outputs[i], infos[i].quantisation))));
  }
}

void check_complete(const Ports& ports, const std::vector<Tensor>& inputs) {
  std::string missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (inputs[i]) continue;
    const TensorInfo& info = ports[i].info;
    missing += concat(missing.empty() ? "'" : ", '", info.name, "' (", describe(info), ")");
  }
  if (!missing.empty()) fail("no file is given for input ", missing, ": add -i [NAME=]FILE");
}

}  // namespace

void run(const Options& options) {
  const Model model = open_model(options);
  Session session = open_session(model, options);
  if (!options.output.empty()) check_output_path(options.output, session.outputs().size());
  std::optional<Labels> labels;
  if (!options.labels.empty()) labels.emplace(options.labels);
  const Ports ports(model, options);
  const std::vector<Tensor> inputs = read_inputs(ports, options);
  check_complete(ports, inputs);

  const std::vector<Tensor> outputs = session.run(inputs);

  if (!options.output.empty()) write_outputs(options.output, session.outputs(), outputs);
  if (labels) {
    print_best_classes(session.outputs(), outputs, *labels);
  } else if (options.output.empty()) {
    print_summaries(session.outputs(), outputs);
  }
}

}  // namespace falconet::cli
