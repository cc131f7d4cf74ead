// `falconet run`: checks the command line, and runs a model once on files, or on many pictures.

#include "commands.hpp"
#include "files/file.hpp"
#include "files/npy.hpp"
#include "files/npz.hpp"
#include "inputs.hpp"
#include "message.hpp"
#include "run/interpreter.hpp"
#include "run/many.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

// The checks come before the run, so that a mistake costs no time, and can't overwrite a model or
// a photo.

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
    if (inputs.tensors[i] || (inputs.pictures && inputs.pictures->feeds(i))) continue;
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
  if (pictures->kind == ImageSource::Kind::folder && has_image_extension(path)) {
    fail("--draw takes a folder when the input is one, but got ", path);
  }
  // A name such as out.mp4 isn't meant as a new folder for frames.
  const bool is_folder = pictures->kind == ImageSource::Kind::folder ||
                         (pictures->kind == ImageSource::Kind::frames &&
                          (extension_of(path).empty() || fs::is_directory(path, ignored)));
  if (!is_folder && !has_image_extension(path)) {
    fail("can't write ", path, ": --draw writes .png, .jpg, .webp and .bmp files");
  }
}

void write_outputs(const std::string& path, const RunResult& result) {
  if (extension_of(path) == ".npy") return write_file(path, to_npy(result.outputs[0]));
  std::vector<NamedTensor> arrays;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    arrays.push_back({result.infos[i].name, result.outputs[i]});
  }
  write_file(path, to_npz(arrays));
}

void run_on_files(Session& session, const Inputs& inputs, const Options& options) {
  const std::optional<ImageSource>& picture = inputs.pictures;
  const bool prints = options.output.empty() || !options.labels.empty() || !options.task.empty() ||
                      !options.head.empty() || options.json;
  std::optional<Interpreter> interpreter;
  if (prints || writes_json(options) || !options.draw.empty()) {
    interpreter.emplace(session.model(), options, picture ? &picture->preprocessor : nullptr);
  }

  const auto run = [&] { return session.run(inputs.tensors); };
  RunResult result{session.outputs(),
                   picture ? with_size_hint(session.inputs()[picture->port], run) : run()};

  if (!options.output.empty() && !writes_json(options)) write_outputs(options.output, result);
  if (!interpreter) return;
  if (picture) {
    result.file = picture->path;
    result.layout = picture->layout;
  }
  interpreter->interpret(result);
  if (!options.draw.empty()) {
    interpreter->draw(result, decode_image(picture->bytes, picture->path, 3), options.draw);
  }
  if (writes_json(options)) write_file(options.output, json_line(result) + '\n');
  if (options.json) {
    print_json(json_line(result));
  } else if (prints) {
    print_result(result);
  }
}

}  // namespace

void run(const Options& options) {
  const Model model = open_model(options);
  if (!options.output.empty()) check_output_path(options.output, model.outputs().size());
  const InputPorts ports(model, options);
  const Inputs inputs = collect_inputs(ports, options);
  const ImageSource::Kind kind = inputs.pictures ? inputs.pictures->kind : ImageSource::Kind::file;
  // Frames get a session of their own, once their layout is known.
  std::optional<Session> session;
  if (kind != ImageSource::Kind::frames) session = open_session(model, options);
  check_complete(ports, inputs);
  if (!options.draw.empty()) check_drawing(options.draw, inputs.pictures);
  if (kind == ImageSource::Kind::file) return run_on_files(*session, inputs, options);
  if (!options.output.empty() && !writes_json(options)) {
    fail("can't write ", options.output, ": for a folder or for frames, -o writes a .jsonl file");
  }
  if (kind == ImageSource::Kind::folder) return run_on_folder(*session, inputs, options);
  run_on_frames(ports, inputs, options);
}

}  // namespace falconet::cli
