#include "inputs.hpp"

#include <algorithm>
#include <charconv>

#include "files/file.hpp"
#include "files/image.hpp"
#include "files/npy.hpp"
#include "files/npz.hpp"
#include "files/numbers.hpp"
#include "message.hpp"
#include "text_input.hpp"

namespace falconet::cli {
namespace {

using Kind = ImageSource::Kind;

/// One argument of -i, which is FILE or NAME=FILE.
struct InputArgument {
  std::optional<size_t> port;
  std::string path;
  std::string bytes;
  Kind kind = Kind::file;
};

bool exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// With --format, any file holds frames unless its name says that it is something else.
Kind kind_of_input(const std::string& path, const Options& options) {
  std::error_code ignored;
  if (path == standard_input) return Kind::frames;
  if (std::filesystem::is_directory(path, ignored)) return Kind::folder;
  const std::string extension = extension_of(path);
  const bool is_known = has_image_extension(path) || extension.starts_with(".np") ||
                        extension == ".txt" || extension == ".csv";
  const bool is_raw = !options.frames.format.empty() && !is_known;
  return is_raw || extension == ".y4m" ? Kind::frames : Kind::file;
}

/// Both a name and a path may contain '=', so this looks for an '=' that has an input's name before
/// it and an existing file after it.
InputArgument parse_input_argument(const InputPorts& ports, const std::string& argument) {
  std::optional<size_t> likeliest_separator;
  for (size_t separator = 0; separator < argument.size(); ++separator) {
    if (argument[separator] != '=') continue;
    const bool is_name = ports.is_name(argument.substr(0, separator));
    const bool is_file = exists(argument.substr(separator + 1));
    if (is_name && is_file) {
      return {ports.index_of(argument.substr(0, separator)), argument.substr(separator + 1)};
    }
    if (is_name || is_file) likeliest_separator = separator;
  }
  if (!likeliest_separator || exists(argument)) return {std::nullopt, argument};
  return {ports.index_of(argument.substr(0, *likeliest_separator)),
          argument.substr(*likeliest_separator + 1)};
}

/// Parses the position in a key such as "arr_2", which is how numpy.savez names unnamed arrays.
std::optional<size_t> position_in(std::string_view key) {
  constexpr std::string_view prefix = "arr_";
  if (!key.starts_with(prefix)) return std::nullopt;
  size_t position = 0;
  const char* end = key.data() + key.size();
  const auto parsed = std::from_chars(key.data() + prefix.size(), end, position);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  return position;
}

/// Decodes each file by its format, assigns it to a port, and refuses to give a port twice.
class InputCollector {
 public:
  InputCollector(const InputPorts& ports, const Options& options)
      : ports_(ports), options_(options), tensors_(ports.size()), is_given_(ports.size()) {}

  void add(const InputArgument& source) {
    if (is_npz(source.bytes)) return add_archive(source);
    const bool is_picture = source.kind != Kind::file || is_image(source.bytes);
    if (!is_picture && !is_npy(source.bytes) && !is_text(source.bytes)) {
      fail(source.path, source.bytes.empty() ? " is empty" : " is of an unknown format",
           ": an input is a .npy, .npz, JPEG, PNG, WebP or BMP file, or numbers as UTF-8 text. Raw "
           "frames need --format and --size, and a video goes through "
           "`ffmpeg -i VIDEO -pix_fmt yuv420p -f yuv4mpegpipe - | falconet run MODEL -i -`");
    }
    const size_t index = source.port ? *source.port : first_free(source.path);
    if (is_picture) return add_picture(index, source);
    if (is_npy(source.bytes)) return set(index, parse_npy(source.bytes, source.path), source.path);
    if (has_image_extension(source.path) || extension_of(source.path).starts_with(".np")) {
      fail(source.path,
           " holds text, as a Git LFS pointer or a saved web page does: fetch it again");
    }
    set(index, text_input(source.bytes, source.path, ports_[index].info, options_), source.path);
    has_text_ = true;
  }

  Inputs finish() {
    if (!pictures_ && !(options_.mean.empty() && options_.deviation.empty())) {
      fail("--mean and --std apply to images, but no input is one");
    }
    if (!pictures_ &&
        (!options_.fit.empty() || !options_.filter.empty() || options_.fill || options_.bgr)) {
      fail("--fit, --filter, --fill and --bgr apply to images, but no input is one");
    }
    if (options_.frames != FrameOptions() && !(pictures_ && pictures_->kind == Kind::frames)) {
      fail(
          "--format, --size, --stride, --matrix, --range and --rotate apply to frames, but no "
          "input is those: give -i - to read them from standard input");
    }
    if (pictures_) find_companions();
    if (!has_text_ && options_.quantise) fail("--quantise applies to text, but no input is that");
    return {std::move(tensors_), std::move(pictures_)};
  }

 private:
  void add_picture(size_t index, const InputArgument& source) {
    ImageSource added{
        source.kind, source.path, index,
        ImagePreprocessor(source.path, ports_[index].info, options_, &ports_.model())};
    if (source.kind == Kind::file) {
      const PreparedImage prepared = added.preprocessor.read(source.bytes, source.path);
      set(index, prepared.tensor, source.path);
      added.bytes = source.bytes;
      added.layout = prepared.layout;
    } else if (pictures_ && pictures_->kind != Kind::file) {
      fail(pictures_->path, " and ", source.path,
           " are both folders or streams of frames, but only one input may be");
    } else {
      claim(index, source.path);
    }
    if (!pictures_ || source.kind != Kind::file) pictures_ = std::move(added);
  }

  void find_companions() {
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (!is_given_[i] && vision::Preprocessor::is_companion(ports_[i].info)) {
        pictures_->companions[i] = ports_[i].info;
      }
    }
    if (pictures_->kind == Kind::file) pictures_->add_companions(tensors_, pictures_->layout);
  }

  void add_archive(const InputArgument& source) {
    std::vector<NamedTensor> arrays = parse_npz(source.bytes, source.path);
    for (NamedTensor& array : arrays) {
      const std::string decoded = percent_decoded(array.name);
      if (!ports_.is_name(array.name) && ports_.is_name(decoded)) array.name = decoded;
    }
    if (!source.port) {
      for (const auto& [key, tensor] : arrays) set(port_of(key, source.path), tensor, source.path);
      return;
    }
    const auto wanted = std::ranges::find_if(arrays, [&](const NamedTensor& array) {
      return arrays.size() == 1 ||
             (ports_.is_name(array.name) && ports_.index_of(array.name) == *source.port);
    });
    if (wanted == arrays.end()) {
      fail(source.path, " holds ", counted(arrays.size(), "array"), ", and none is called '",
           ports_[*source.port].info.name, "'");
    }
    set(*source.port, wanted->tensor, source.path);
  }

  size_t port_of(const std::string& key, const std::string& path) const {
    if (ports_.is_name(key)) return ports_.index_of(key);
    const std::optional<size_t> position = position_in(key);
    if (!position && ports_.size() > short_list_size) {
      try {
        return ports_.index_of(key);
      } catch (const Error& error) {
        fail(path, ": ", error.what());  // The library's error suggests the nearest names.
      }
    }
    if (!position || *position >= ports_.size()) {
      fail(path, " holds '", key, "', but the model takes ", ports_.listing(),
           ": name each array after its input, or arr_0, arr_1... by position");
    }
    return *position;
  }

  size_t first_free(const std::string& path) const {
    const auto free = std::ranges::find(is_given_, false);
    if (free == is_given_.end()) {
      fail(path, " is one file too many: the model takes ", ports_.listing(),
           pictures_ ? ". To run it on many images, give their folder" : "");
    }
    return free - is_given_.begin();
  }

  void claim(size_t index, const std::string& path) {
    if (is_given_[index]) fail(path, " gives input '", ports_[index].info.name, "' a second time");
    if (ports_[index].has_ranges()) {
      fail(path, " gives input '", ports_[index].info.name,
           "' one shape, but --shape gives it a range: leave out one of them");
    }
    is_given_[index] = true;
  }

  void set(size_t index, const Tensor& tensor, const std::string& path) {
    const InputPort& port = ports_[index];
    claim(index, path);
    if (port.shape_was_given && port.info.shape != tensor.shape()) {
      fail(path, " gives ", describe(tensor), " for input '", port.info.name,
           "', but --shape makes that ", describe(port.info));
    }
    tensors_[index] = tensor;
  }

  const InputPorts& ports_;
  const Options& options_;
  std::vector<Tensor> tensors_;
  std::vector<bool> is_given_;
  std::optional<ImageSource> pictures_;
  bool has_text_ = false;
};

}  // namespace

void ImageSource::add_companions(std::vector<Tensor>& tensors,
                                 const vision::FrameLayout& picture) const {
  for (const auto& [index, info] : companions)
    tensors[index] = preprocessor.companion(info, picture);
}

Inputs collect_inputs(const InputPorts& ports, const Options& options) {
  InputCollector collector(ports, options);
  // Files without a name are assigned last, to the inputs that the named ones have left.
  std::vector<InputArgument> nameless;
  for (const std::string& argument : options.inputs) {
    InputArgument source = parse_input_argument(ports, argument);
    source.kind = kind_of_input(source.path, options);
    if (source.kind == Kind::file) source.bytes = read_file(source.path);
    if (source.port || is_npz(source.bytes)) {
      collector.add(source);
    } else {
      nameless.push_back(std::move(source));
    }
  }
  for (const InputArgument& source : nameless) collector.add(source);
  return collector.finish();
}

std::vector<Tensor> read_inputs(const InputPorts& ports, const Options& options) {
  Inputs inputs = collect_inputs(ports, options);
  if (inputs.pictures && inputs.pictures->kind != Kind::file) {
    fail(inputs.pictures->path,
         " is a folder or a stream of frames, which only `falconet run` takes: give one file");
  }
  return std::move(inputs.tensors);
}

}  // namespace falconet::cli
