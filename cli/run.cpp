// `falconet run`: runs a model once on files, or on each image in a folder, and reports the
// results.

#include <iostream>
#include <set>

#include "commands.hpp"
#include "files/file.hpp"
#include "files/npy.hpp"
#include "files/npz.hpp"
#include "files/picture_folder.hpp"
#include "inputs.hpp"
#include "message.hpp"
#include "progress.hpp"
#include "results/postprocessor.hpp"
#include "results/report.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

// The checks come before the run, so that a mistake costs no time, and can't overwrite a model or
// a photo.

bool writes_json(const Options& options) { return extension_of(options.output) == ".jsonl"; }

void check_output_path(const std::string& path, size_t outputs) {
  const std::string extension = extension_of(path);
  if (extension == ".npy" && outputs != 1) {
    fail("a .npy file holds one array, but the model has ", outputs, " outputs: write a .npz file");
  }
  if (!extension.empty() && extension != ".npy" && extension != ".npz" && extension != ".jsonl") {
    fail("can't write ", path, ": -o writes .npz, .npy and .jsonl files",
         has_image_extension(path) ? ", and --draw writes images" : "");
  }
  const fs::path folder = fs::absolute(path).parent_path();
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) {
    fail("can't write ", path, ": there is no folder ", folder.string());
  }
}

void check_complete(const InputPorts& ports, const Inputs& inputs) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (inputs.tensors[i] || (inputs.pictures && inputs.pictures->port == i)) continue;
    const TensorInfo& info = ports[i].info;
    missing.push_back(concat("'", info.name, "' (", describe(info), ")"));
  }
  if (!missing.empty())
    fail("no file is given for input ", list_of(missing), ": add -i [NAME=]FILE");
}

void check_drawing(const std::string& path, const std::optional<ImageSource>& pictures) {
  if (!pictures) fail("--draw draws on an image, but no input is one");
  std::error_code ignored;
  if (fs::equivalent(path, pictures->path, ignored)) {
    fail("--draw ", path, " would overwrite the input: choose another name");
  }
  if (pictures->is_folder() && has_image_extension(path)) {
    fail("--draw takes a folder when the input is one, but got ", path);
  }
  if (!pictures->is_folder() && !has_image_extension(path)) {
    fail("can't write ", path, ": --draw writes .png, .jpg, .webp and .bmp files");
  }
}

/// Throws if a drawing would overwrite an input image. That can happen with different folders too,
/// if one lies inside the other or has links into it.
void check_drawings(const fs::path& from, const fs::path& to, std::span<const fs::path> names) {
  std::error_code ignored;
  std::set<fs::path> originals;
  for (const fs::path& name : names) originals.insert(fs::canonical(from / name, ignored));
  originals.erase(fs::path());
  for (const fs::path& name : names) {
    if (originals.contains(fs::canonical(to / name, ignored))) {
      fail("--draw would overwrite the input ", (to / name).string(), ": choose another folder");
    }
  }
}

RunResult run_once(Session& session, const std::vector<Tensor>& inputs) {
  RunResult result;
  for (Tensor& tensor : session.run(inputs)) {
    result.outputs.push_back({session.outputs()[result.outputs.size()], std::move(tensor)});
  }
  return result;
}

void write_outputs(const std::string& path, std::span<const OutputTensor> outputs) {
  if (extension_of(path) == ".npy") return write_file(path, to_npy(outputs[0].tensor));
  std::vector<NamedTensor> arrays;
  for (const auto& [info, tensor] : outputs) arrays.push_back({info.name, tensor});
  write_file(path, to_npz(arrays));
}

void write_drawing(const std::string& path, const Predictions& predictions, std::string_view bytes,
                   const std::string& source) {
  Image picture = decode_image(bytes, source, 3);
  draw(predictions, picture);
  write_file(path, encode_image(picture, path));
}

void run_on_files(Session& session, const Inputs& inputs, const Options& options) {
  const bool prints = options.output.empty() || !options.labels.empty() || options.json;
  std::optional<Postprocessor> postprocessor;
  if (prints || writes_json(options) || !options.draw.empty()) {
    postprocessor.emplace(session.model(), options);
  }

  RunResult result = run_once(session, inputs.tensors);

  if (!options.output.empty() && !writes_json(options)) {
    write_outputs(options.output, result.outputs);
  }
  if (!postprocessor) return;
  const std::string file = inputs.pictures ? inputs.pictures->path : "";
  if (inputs.pictures) result.geometry = inputs.pictures->single->geometry;
  result.predictions = postprocessor->interpret(result);
  if (!options.draw.empty()) {
    write_drawing(options.draw, *result.predictions, inputs.pictures->single->bytes, file);
  }
  if (writes_json(options)) write_file(options.output, json_line(result, file) + '\n');
  if (options.json) {
    print_json(json_line(result, file));
  } else if (prints) {
    print_result(result, options.threshold);
  }
}

std::vector<fs::path> pictures_in(const std::string& folder, const Options& options) {
  if (!options.output.empty() && !writes_json(options)) {
    fail("can't write ", options.output, ": for a folder of images, -o writes a .jsonl file");
  }
  const auto [pictures, others] = list_pictures(folder, options.draw);
  if (pictures.empty()) fail("the folder ", folder, " holds no .jpg, .jpeg, .png, .webp or .bmp file");
  if (!options.draw.empty()) check_drawings(folder, options.draw, pictures);
  if (!others.empty()) {
    notice(concat("passing over ", counted(others.size(), "file"), " (", others[0].string(),
                  others.size() > 1 ? "..." : "", "): only JPEG, PNG, WebP and BMP images are read"));
  }
  return pictures;
}

/// Runs a model on the pictures of a folder, one at a time.
class FolderRun {
 public:
  FolderRun(Session& session, const Inputs& inputs, const Options& options)
      : session_(session),
        pictures_(*inputs.pictures),
        tensors_(inputs.tensors),
        options_(options),
        names_(pictures_in(pictures_.path, options)),
        postprocessor_(session.model(), options),
        progress_(names_.size()) {}

  void run() {
    std::string lines;
    for (const fs::path& name : names_) {
      const std::string line = line_for(name);
      progress_.clear();
      if (writes_json(options_)) lines += line + '\n';
      if (!writes_json(options_) || options_.json) print_json(line);
      std::cout.flush();
      progress_.advance();
    }
    if (writes_json(options_)) write_file(options_.output, lines);
    if (failures_ > 0) fail(failures_, " of ", counted(names_.size(), "image"), " failed");
  }

 private:
  /// Runs one picture, and returns its line of JSON. A bad picture gives an error line, and the run
  /// goes on. A failure that would affect every picture, such as a full disk, throws.
  std::string line_for(const fs::path& name) {
    const std::string file = pictures_.path / name;
    std::string bytes;
    RunResult result;
    try {
      bytes = read_file(file);
      const PreparedImage prepared = pictures_.preprocessor.read(bytes, file);
      tensors_[pictures_.port] = prepared.tensor;
      // With --state the pictures are frames of one video. Otherwise no picture may affect the
      // next.
      if (options_.state.empty()) session_.reset();
      result = run_once(session_, tensors_);
      result.geometry = prepared.geometry;
    } catch (const std::runtime_error& error) {
      ++failures_;
      progress_.clear();
      notice(error.what());
      return json_error_line(error.what(), file);
    }
    result.predictions = postprocessor_.interpret(result);
    if (!options_.draw.empty()) {
      const fs::path path = options_.draw / name;
      std::error_code ignored;  // Writing the file then says what is wrong.
      fs::create_directories(path.parent_path(), ignored);
      write_drawing(path, *result.predictions, bytes, file);
    }
    return json_line(result, file);
  }

  Session& session_;
  const ImageSource& pictures_;
  std::vector<Tensor> tensors_;
  const Options& options_;
  std::vector<fs::path> names_;
  Postprocessor postprocessor_;
  Progress progress_;
  size_t failures_ = 0;
};

}  // namespace

void run(const Options& options) {
  const Model model = open_model(options);
  Session session = open_session(model, options);
  if (!options.output.empty()) check_output_path(options.output, session.outputs().size());
  const InputPorts ports(model, options);
  const Inputs inputs = collect_inputs(ports, options);
  check_complete(ports, inputs);
  if (!options.draw.empty()) check_drawing(options.draw, inputs.pictures);
  if (inputs.pictures && inputs.pictures->is_folder()) {
    FolderRun(session, inputs, options).run();
  } else {
    run_on_files(session, inputs, options);
  }
}

}  // namespace falconet::cli
