// Runs a model on each frame of a video, as the frames arrive.

#include <fstream>
#include <iomanip>
#include <iostream>

#include "falconet/join.hpp"
#include "files/file.hpp"
#include "files/frames.hpp"
#include "message.hpp"
#include "run/interpreter.hpp"
#include "run/many.hpp"
#include "vision_options.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

/// A wrong layout would give nonsense for every frame. A pipe shows that only at its end, but a
/// file's size shows it at once.
void check_whole_frames(const std::string& path, const vision::FrameLayout& layout) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  const size_t frame = vision::frame_size(layout);
  if (error || size % frame == 0) return;
  fail(path, " has ", size, " bytes, which is no multiple of a frame's ", frame,
       ": check --format, --size and --stride");
}

/// With the name of an image, --draw always holds the latest frame.
std::string drawing_path(const std::string& target, size_t frame) {
  if (has_image_extension(target)) return target;
  std::error_code ignored;  // Writing the file then says what is wrong.
  fs::create_directories(target, ignored);
  return (fs::path(target) / concat(std::setfill('0'), std::setw(6), frame, ".jpg")).string();
}

/// Writes each line at once, since a camera's stream ends only when the command is stopped.
class LineWriter {
 public:
  explicit LineWriter(const Options& options) : options_(options) {}

  void write(const std::string& line) {
    if (!writes_json(options_) || options_.json) print_json(line);
    if (!std::cout.flush()) fail("can't write to standard output");
    if (!writes_json(options_)) return;
    if (!file_.is_open()) file_.open(options_.output, std::ios::binary);
    if (!(file_ << line << '\n' << std::flush)) fail("can't write ", options_.output);
  }

 private:
  const Options& options_;
  std::ofstream file_;
};

void run_on_stream(FrameReader& reader, const InputPorts& ports, const Inputs& inputs,
                   const Options& options) {
  const ImageSource& source = *inputs.pictures;
  const vision::FrameLayout layout = with_stated_details(reader.layout(), options);
  // Joined to the model, the preparation is part of its plan, and runs on its backend. The frame
  // then comes first among the inputs.
  const std::string& name = ports[source.port].info.name;
  Session session = open_session(
      falconet::join(source.preprocessor.model(layout), ports.model(), {{name, name}}), options);
  std::vector<Tensor> tensors = inputs.tensors;
  source.add_companions(tensors, layout);
  tensors.erase(tensors.begin() + static_cast<ptrdiff_t>(source.port));
  tensors.emplace(tensors.begin());

  Interpreter interpreter(ports.model(), options, &source.preprocessor);
  LineWriter writer(options);
  RunResult result{.infos = session.outputs(), .frame = 0, .layout = layout};
  result.outputs.resize(result.infos.size());
  for (std::span<const uint8_t> frame; !(frame = reader.next()).empty(); ++*result.frame) {
    tensors[0] = Tensor::view(frame.data(), {std::ssize(frame)});
    with_size_hint(ports[source.port].info, [&] { session.run(tensors, result.outputs); });
    interpreter.interpret(result);
    if (!options.draw.empty()) {
      interpreter.draw(result, {layout.width, layout.height, 3, vision::to_rgb(frame, layout)},
                       drawing_path(options.draw, *result.frame));
    }
    writer.write(json_line(result));
  }
}

}  // namespace

void run_on_frames(const InputPorts& ports, const Inputs& inputs, const Options& options) {
  const std::string& path = inputs.pictures->path;
  const std::optional<vision::FrameLayout> raw = raw_frame_layout(options);
  const bool is_piped = path == standard_input;
  const OpenFile file = is_piped ? OpenFile() : open_file(path);
  FrameReader reader(is_piped ? stdin : file.get(), is_piped ? "standard input" : path, raw);
  if (raw && !is_piped) check_whole_frames(path, *raw);
  run_on_stream(reader, ports, inputs, options);
}

}  // namespace falconet::cli
