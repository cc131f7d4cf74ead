#include "runtime/model.hpp"

#include <algorithm>

#include "base/file_image.hpp"
#include "base/parts.hpp"
#include "formats/file_details.hpp"
#include "formats/import.hpp"
#include "formats/metadata.hpp"
#include "platform/paths.hpp"
#include "runtime/api_call.hpp"
#include "runtime/names.hpp"

namespace falconet {
namespace {

/// A port's own name wins over another's alias.
size_t index_of(std::string_view name, const std::vector<Port>& ports, std::string_view role) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].info.name == name) return i;
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!name.empty() && ports[i].alias == name) return i;
  }
  std::vector<std::string_view> names;
  for (const Port& port : ports) names.push_back(port.info.name);
  if (names.size() <= short_list_size) {
    fail(Error::Kind::invalid_argument, "the model has no {} named '{}'; its {}s are: {}", role,
         name, role, list_of(names));
  }
  fail(Error::Kind::invalid_argument,
       "the model has no {} named '{}'; the nearest of its {} {}s are: {}", role, name,
       names.size(), role, nearest_to(name, names));
}

std::string with_path(const std::filesystem::path& path, const Error& error) {
  return path.empty() ? error.what() : text("{}: {}", to_utf8(path), error.what());
}

SharedCacheFolder cache_folder_of(const ModelOptions& options,
                                  const std::shared_ptr<Notices>& notices) {
  if (options.weight_cache.empty()) return nullptr;
  return std::make_shared<const CacheFolder>(options.weight_cache,
                                             [notices](std::string subject, std::string message) {
                                               notices->add(std::move(subject), std::move(message));
                                             });
}

Model import_file(const Bytes& file, const ExternalData& external, const ModelOptions& options,
                  const std::shared_ptr<Notices>& notices) {
  ImportedModel source;
  std::string refusal;
  // The strict import comes first in any case, since its error is the one that a session must give.
  try {
    ModelOptions strict = options;
    strict.allow_unsupported = false;
    source = import_model(file, external, strict, notices);
  } catch (const Error& error) {
    if (!options.allow_unsupported || error.kind() != Error::Kind::unsupported) throw;
    refusal = with_path(external.path, error);
    source = import_model(file, external, options, notices);
  }
  source.files[""] = file;
  const std::string format = source.format;
  Model model =
      make_model(std::move(source), std::make_shared<WeightCache>(FileImage::of(file)->cache()));
  model.impl()->notices = notices;
  model.impl()->refusal = std::move(refusal);
  model.impl()->options = options;
  try {
    if (parts::onnx.is_built && format == "onnx") model.impl()->metadata = onnx_metadata(file);
    if (parts::tflite.is_built && format == "tflite")
      model.impl()->metadata = tflite_metadata(file, model.signature());
  } catch (const Error& error) {
    model.impl()->metadata_fault = error.what();
  }
  return model;
}

Model read_model(const std::filesystem::path& path, const ModelOptions& options) {
  const auto notices = std::make_shared<Notices>();
  const Bytes file = FileImage::read(path, cache_folder_of(options, notices));
  try {
    Model model = import_file(file, {path}, options, notices);
    for (const auto& [name, contents] : model.impl()->source.files) {
      std::error_code ignored;
      model.impl()->paths.push_back(
          absolute(name.empty() ? path : path.parent_path() / name, ignored));
    }
    return model;
  } catch (const Error& error) {
    throw Error(error.kind(), with_path(path, error));
  }
}

}  // namespace

Model make_model(ImportedModel source, std::shared_ptr<WeightCache> weights) {
  require(!source.unsupported.empty() ||
              (source.main && source.main->inputs.size() == source.inputs.size() &&
               source.main->outputs.size() == source.outputs.size()),
          "the model's inputs and outputs aren't those of its graph");
  auto impl = std::make_shared<Model::Impl>(std::move(weights));
  impl->budget = CallContext::current_budget();
  for (Port& port : source.inputs) fit_dimension_names(port.info);
  for (Port& port : source.outputs) fit_dimension_names(port.info);
  for (TensorInfo& info : source.optional_inputs) fit_dimension_names(info);
  for (const Port& port : source.inputs) impl->inputs.push_back(port.info);
  for (const Port& port : source.outputs) impl->outputs.push_back(port.info);
  impl->source = std::move(source);
  return Model(std::move(impl));
}

Model derived_model(const Model::Impl& original, ImportedModel source) {
  Model result = make_model(std::move(source), original.shared_weights);
  result.impl()->metadata = original.metadata;
  result.impl()->metadata_fault = original.metadata_fault;
  result.impl()->notices = original.notices;
  result.impl()->has_added_outputs =
      original.has_added_outputs || result.outputs().size() > original.outputs.size();
  result.impl()->options = original.options;
  result.impl()->paths = original.paths;
  return result;
}

Model model_of_files(std::map<std::string, Bytes> files, const Model::Impl& original) {
  ModelOptions options = original.options;
  options.signature = original.source.signature;
  // Most such models are trials, which would fill the cache with entries that nothing reads again.
  options.weight_cache.clear();
  return within(std::make_shared<Budget>(options.limits), [&] {
    for (auto& [name, contents] : files) contents = FileImage::copy_of(contents.span(), nullptr);
    const Bytes file = files.extract("").mapped();
    Model model = import_file(file, {{}, files}, options, std::make_shared<Notices>());
    model.impl()->paths = original.paths;
    return model;
  });
}

Model runnable(Model model) {
  if (!model.impl()->refusal.empty()) unsupported("{}", model.impl()->refusal);
  return model;
}

Model::Model(const std::filesystem::path& path, const ModelOptions& options)
    : Model(within(std::make_shared<Budget>(options.limits),
                   [&] { return read_model(path, options); })) {}

Model Model::from_bytes(std::span<const std::byte> bytes, const ModelOptions& options) {
  return within(std::make_shared<Budget>(options.limits), [&] {
    const auto notices = std::make_shared<Notices>();
    return import_file(FileImage::copy_of(bytes, cache_folder_of(options, notices)), {}, options,
                       notices);
  });
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }
const std::vector<TensorInfo>& Model::optional_inputs() const {
  return impl_->source.optional_inputs;
}
const std::vector<std::string>& Model::signatures() const { return impl_->source.signatures; }
const std::string& Model::signature() const { return impl_->source.signature; }

const std::map<std::string, std::string>& Model::metadata() const {
  require(impl_->metadata_fault.empty(), "the model's metadata can't be read: {}",
          impl_->metadata_fault);
  return impl_->metadata;
}

std::map<std::string, std::span<const std::byte>> Model::files() const {
  const std::scoped_lock lock(impl_->kept_files_mutex);
  if (!impl_->kept_files) impl_->kept_files = borrow_files();
  return impl_->kept_files->contents;
}

BorrowedFiles Model::borrow_files() const {
  return within(impl_->budget, [&] {
    const auto pins = std::make_shared<std::vector<Bytes>>();
    BorrowedFiles files{.owner = pins};
    for (const auto& [name, bytes] : impl_->source.files)
      files.contents[name] = pins->emplace_back(FileImage::pinned(bytes)).span();
    return files;
  });
}

FileDetails Model::file_details(size_t tflite_subgraph) const {
  const ImportedModel& imported = impl_->source;
  const auto file = imported.files.find("");
  if (file == imported.files.end() || imported.format == "armnn") return {};
  return within(impl_->budget, [&]() -> FileDetails {
    const Bytes contents = FileImage::pinned(file->second);
    if (parts::onnx.is_built && imported.format == "onnx")
      return {.onnx = read_onnx_details(contents)};
    parts::tflite.require();
    return {.tflite = read_tflite_details(contents, tflite_subgraph)};
  });
}

size_t Model::input_index(std::string_view name) const {
  const auto has_name = [&](const TensorInfo& info) { return info.name == name; };
  if (std::ranges::any_of(optional_inputs(), has_name) &&
      std::ranges::none_of(inputs(), has_name)) {
    fail(Error::Kind::invalid_argument,
         "input '{}' has a default value, so it is a constant unless the model's option "
         "`fed_inputs` names it",
         name);
  }
  return index_of(name, impl_->source.inputs, "input");
}

size_t Model::output_index(std::string_view name) const {
  return index_of(name, impl_->source.outputs, "output");
}

}  // namespace falconet
