// libFuzzer targets for everything that reads a user's file. FALCONET_FUZZ names the one to run.
// Each may refuse its input, but must not crash, hang, leak or throw anything but its own error.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <random>

#include "backends/gpu/disk_cache.hpp"
#include "base/cache_folder.hpp"
#include "base/call_context.hpp"
#include "base/dtype.hpp"
#include "base/sizes.hpp"
#include "decoder/settings.hpp"
#include "falconet/falconet.hpp"
#include "files/exif.hpp"
#include "files/file.hpp"
#include "files/frames.hpp"
#include "files/idx.hpp"
#include "files/image.hpp"
#include "files/npy.hpp"
#include "files/npz.hpp"
#include "files/npz_rows.hpp"
#include "files/numbers.hpp"
#include "formats/onnx/editable_model.hpp"
#include "formats/packed_files.hpp"
#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/editing/description.hpp"
#include "train/checkpoint_formats.hpp"
#include "vision/metadata/description.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;

/// Mostly small numbers, which make valid indices and shapes, and now and then any bits at all.
Tensor random_input(const TensorInfo& info, std::mt19937& random) {
  Shape shape = info.shape.value_or(Shape{2, 3});
  for (int64_t& extent : shape)
    extent = extent < 0 ? 1 + static_cast<int64_t>(random() % 4) : extent;
  if (element_count(shape) > 50'000) throw Error(Error::Kind::limit, "the input is too large");
  Tensor tensor(info.dtype, shape);
  const bool is_wild = random() % 4 == 0 && info.dtype != DType::boolean;
  for (int64_t i = 0; i < element_count(shape); ++i) {
    store_real(tensor.data(), info.dtype, i, static_cast<double>(random() % 3));
  }
  for (size_t i = 0; is_wild && i < tensor.byte_size(); ++i) {
    static_cast<std::uint8_t*>(tensor.data())[i] = random();
  }
  return tensor;
}

void fuzz_model(std::string_view bytes) {
  constexpr Limits limits{.memory = 4 << 20, .operators = 2000, .iterations = 100};
  const Model model = Model::from_bytes(std::as_bytes(std::span(bytes)), {.limits = limits});
  std::mt19937 random(bytes.size());
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : model.inputs()) inputs.push_back(random_input(info, random));
  const char* backend = random() % 4 == 0 ? "reference" : "cpu";
  Session(model, {.backend = backend, .threads = 1, .timeout = 0.25}).run(inputs);
}

void fuzz_tflite(std::string_view bytes) {
  if (bytes.find("TFL3") == 4) fuzz_model(bytes);
}

/// The second byte of an Arm NN file is a high byte of its root's offset, with or without "ARMN".
bool starts_like_armnn(std::string_view bytes) { return bytes.size() > 1 && bytes[1] == 0; }

void fuzz_armnn(std::string_view bytes) {
  if (bytes.find("TFL3") != 4 && starts_like_armnn(bytes)) fuzz_model(bytes);
}

void fuzz_onnx(std::string_view bytes) {
  if (bytes.find("TFL3") != 4 && !starts_like_armnn(bytes)) fuzz_model(bytes);
}

/// A form that has been read must survive being written and read again.
void fuzz_editing(std::string_view bytes) {
  const auto budget = std::make_shared<Budget>(Limits{.memory = 64 << 20});
  const CallContext context(budget);
  const Bytes file = Bytes::copy_of(bytes.data(), bytes.size());
  if (bytes.find("TFL3") != 4) {
    onnx::EditableModel form = onnx::EditableModel::read({{"", file}});
    form.graph.remove_unused();
    onnx::EditableModel::read(form.write("data", 0));
    return;
  }
  tflite::EditableModel form = tflite::EditableModel::read(file);
  form.remove_unused_operators(0);
  form.remove_unused_tensors();
  tflite::set_metadata(form, 0, {{"labels", "a\nb"}, {"mean", "1"}});
  tflite::EditableModel::read(form.write());
}

void fuzz_custom_options(std::string_view bytes) {
  tflite::options_as_attributes(Bytes::copy_of(bytes.data(), bytes.size()));
}

void fuzz_tensor(std::string_view bytes) {
  if (cli::is_npy(bytes)) {
    cli::parse_npy(bytes, "input");
  } else if (cli::is_npz(bytes)) {
    const cli::ZipReader archive(bytes, "input");
    for (size_t member = 0; member < archive.size(); ++member) {
      cli::NpzRows rows(archive, member);
      if (rows.size() == 0) continue;
      rows.row(rows.size() - 1);
      rows.row(0);
    }
    cli::parse_npz(bytes, "input");
  } else if (cli::is_text(bytes)) {
    cli::parse_numbers(bytes, "input");
  }
}

void fuzz_labels(std::string_view bytes) {
  const vision::Labels labels("labels", bytes);
  labels.for_classes(10);
  labels.by_number();
}

void fuzz_exif(std::string_view bytes) { cli::exif_turn(bytes); }

void fuzz_image(std::string_view bytes) {
  constexpr size_t max_pixels = 100'000, channels[] = {1, 3, 4};
  const cli::Image image =
      cli::decode_image(bytes, "image", channels[bytes.size() % 3], max_pixels);
  if (image.pixels.size() != image.width * image.height * image.channels) std::abort();
}

void fuzz_frames(std::string_view bytes) {
  constexpr size_t max_pixels = 100'000;
  std::string contents(bytes);
  const cli::OpenFile stream(fmemopen(contents.data(), contents.size(), "rb"));
  cli::FrameReader reader(stream.get(), "frames", std::nullopt, max_pixels);
  for (std::span<const uint8_t> frame; !(frame = reader.next()).empty();) {
    if (frame.size() != vision::frame_size(reader.layout())) std::abort();
  }
}

/// A folder of this process's own, within the one that it runs in.
const fs::path& scratch() {
  static const fs::path folder = fs::absolute("scratch") / std::to_string(getpid());
  fs::create_directories(folder);
  return folder;
}

fs::path written(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void fuzz_idx(std::string_view bytes) { cli::read_idx(written(scratch() / "data", bytes)); }

/// A fuzzer can't guess a checksum, so the file is given the right one.
std::string with_checksum(std::string_view bytes) {
  if (train::is_format1(bytes)) return std::string(bytes) + train::format1_checksum(bytes);
  train::Safetensors contents = train::read_safetensors(bytes);
  contents.metadata["checksum"] = train::format2_checksum(contents);
  std::string file = train::write_safetensors(contents);
  // Whatever the reader accepts must survive being written and read again.
  if (train::format2_checksum(train::read_safetensors(file)) != contents.metadata["checksum"]) {
    std::abort();
  }
  return file;
}

/// The trainer is that of the stored checkpoints which are the seeds.
void fuzz_checkpoint(std::string_view bytes) {
  static Trainer trainer(make_mlp({8, 12, 3}),
                         {.optimiser = "adamw", .accumulate = 2, .session = {.threads = 1}});
  trainer.load(written(scratch() / "checkpoint", with_checksum(bytes)));
}

/// An entry must read back as it was written, and no other bytes may pass for it.
void fuzz_cache(std::string_view bytes) {
  setenv("FALCONET_CACHE", scratch().c_str(), 1);
  const gpu::DiskCache cache("device");
  const Digest key;
  if (!cache.write(key, bytes) || cache.read(key) != bytes) std::abort();
  written(fs::directory_iterator(cache.folder())->path(), bytes);
  if (cache.read(key)) std::abort();
}

/// Writes over the end of an entry of the weight cache, or replaces all of it. The entry must load
/// if and only if that has changed nothing.
void fuzz_weights(std::string_view bytes) {
  const CacheFolder cache(scratch(), [](const std::string&, const std::string&) {});
  const std::vector payload(64, std::byte{7});
  const Digest key;
  cache.store(key, payload, checksum(payload, 1));
  const fs::path path = scratch() / (key.hexadecimal() + ".weights");
  const Bytes file = Bytes::read_file(path);
  const std::string original(file.as<char>(), file.size());
  std::string changed = original.substr(0, original.size() - std::min(bytes.size(), file.size()));
  changed += bytes;
  for (const std::string_view entry : {std::string_view(changed), bytes}) {
    written(path, entry);
    const Bytes loaded = cache.load(key, payload.size(), EntryUse::sparse, 1);
    if ((loaded.data() != nullptr) != (entry == original)) std::abort();
  }
}

/// The bytes stand for each of a decoder's files in turn.
void fuzz_settings(std::string_view bytes) {
  const std::string contents(bytes);
  decoder::parse_settings({.genai_config = contents});
  decoder::parse_settings({.generation_config = contents});
  decoder::parse_settings({.config = contents});
}

/// The bytes stand for the archive at the end of a TFLite model.
void fuzz_archive(std::string_view bytes) {
  const PackedFiles files(bytes);
  for (const auto& entry : files.entries()) entry.read(1 << 16);
}

/// The length of the bytes chooses which of a vision model's descriptions they stand for.
void fuzz_description(std::string_view bytes) {
  vision::Description description;
  if (bytes.size() % 3 == 0) vision::read_ultralytics(bytes, description);
  if (bytes.size() % 3 == 1) vision::read_model_config(std::string(bytes), description);
  if (bytes.size() % 3 == 2) vision::read_preprocessor_config(std::string(bytes), description);
  vision::place_frame({.width = 640, .height = 480}, {"NCHW", 1, -1, -1, 3},
                      description.fit.value_or(vision::Fit::letterbox), description.sizing);
}

}  // namespace
}  // namespace falconet

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chose the name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace falconet;
  static const std::map<std::string, void (*)(std::string_view)> targets{
      {"onnx", fuzz_onnx},
      {"tflite", fuzz_tflite},
      {"armnn", fuzz_armnn},
      {"editing", fuzz_editing},
      {"tensor", fuzz_tensor},
      {"labels", fuzz_labels},
      {"exif", fuzz_exif},
      {"image", fuzz_image},
      {"frames", fuzz_frames},
      {"idx", fuzz_idx},
      {"cache", fuzz_cache},
      {"checkpoint", fuzz_checkpoint},
      {"weights", fuzz_weights},
      {"settings", fuzz_settings},
      {"archive", fuzz_archive},
      {"description", fuzz_description},
      {"options", fuzz_custom_options}};
  static const char* const name = std::getenv("FALCONET_FUZZ");
  static const auto target = targets.at(name != nullptr ? name : "onnx");
  try {
    target({data, size});
  } catch (const std::runtime_error&) {
    return 0;  // The library and the command both refuse in this way.
  }
  return 0;
}
