// Runs a model on each picture in a folder.

#include <iostream>
#include <set>

#include "files/picture_folder.hpp"
#include "message.hpp"
#include "progress.hpp"
#include "run/interpreter.hpp"
#include "run/many.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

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

std::vector<fs::path> pictures_in(const std::string& folder, const Options& options) {
  const auto [pictures, others] = list_pictures(folder, options.draw);
  if (pictures.empty())
    fail("the folder ", folder, " holds no .jpg, .jpeg, .png, .webp or .bmp file");
  if (!options.draw.empty()) check_drawings(folder, options.draw, pictures);
  if (!others.empty()) {
    notice(concat("passing over ", counted(others.size(), "file"), " (", others[0].string(),
                  others.size() > 1 ? "..." : "",
                  "): only JPEG, PNG, WebP and BMP images are read"));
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
        interpreter_(session.model(), options, &pictures_.preprocessor),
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
    const std::string file = (pictures_.path / name).string();
    std::string bytes;
    RunResult result{.infos = session_.outputs(), .file = file};
    try {
      bytes = read_file(file);
      const PreparedImage prepared = pictures_.preprocessor.read(bytes, file);
      tensors_[pictures_.port] = prepared.tensor;
      pictures_.add_companions(tensors_, prepared.layout);
      // With --state the pictures are frames of one video. Otherwise no picture may affect the
      // next.
      if (options_.state.empty()) session_.reset();
      result.outputs =
          with_size_hint(session_.inputs()[pictures_.port], [&] { return session_.run(tensors_); });
      result.layout = prepared.layout;
    } catch (const std::runtime_error& error) {
      ++failures_;
      progress_.clear();
      notice(error.what());
      return json_error_line(error.what(), file);
    }
    interpreter_.interpret(result);
    if (!options_.draw.empty()) {
      const fs::path path = options_.draw / name;
      std::error_code ignored;  // Writing the file then says what is wrong.
      fs::create_directories(path.parent_path(), ignored);
      interpreter_.draw(result, decode_image(bytes, file, 3), path.string());
    }
    return json_line(result);
  }

  Session& session_;
  const ImageSource& pictures_;
  std::vector<Tensor> tensors_;
  const Options& options_;
  std::vector<fs::path> names_;
  Interpreter interpreter_;
  Progress progress_;
  size_t failures_ = 0;
};

}  // namespace

void run_on_folder(Session& session, const Inputs& inputs, const Options& options) {
  FolderRun(session, inputs, options).run();
}

}  // namespace falconet::cli
