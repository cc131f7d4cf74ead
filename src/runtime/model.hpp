#pragma once

#include "backends/weight_cache.hpp"
#include "base/call_context.hpp"
#include "falconet/model.hpp"
#include "ir/imported_model.hpp"
#include "ir/notices.hpp"
#include "runtime/plan/plan_template.hpp"

namespace falconet {

struct [[gnu::visibility("hidden")]] Model::Impl {
  explicit Impl(std::shared_ptr<WeightCache> cache) : shared_weights(std::move(cache)) {}

  std::shared_ptr<Budget> budget;
  ImportedModel source;
  /// Those of `source`, without their aliases.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// Models that were derived from one another share it.
  std::shared_ptr<WeightCache> shared_weights;
  WeightCache& weights = *shared_weights;
  TemplateCache templates;
  std::map<std::string, std::string> metadata;
  /// Why the metadata couldn't be read, if it couldn't.
  std::string metadata_fault;
  /// Shared with the translations in `source`.
  std::shared_ptr<Notices> notices = std::make_shared<Notices>();
  /// What opening the model would have thrown without `ModelOptions::allow_unsupported`, if
  /// anything.
  std::string refusal;
  /// What the model, or the one that it was derived from, was opened with and read from. `save`
  /// never replaces those files.
  ModelOptions options;
  std::vector<std::filesystem::path> paths;
  /// Whether it has outputs that its file lacks.
  bool has_added_outputs = false;
  /// What keeps the results of `Model::files` valid, once that has been called.
  std::optional<BorrowedFiles> kept_files;
  std::mutex kept_files_mutex;
};

/// The Model of what an importer or the Builder made. It takes the current CallContext's budget, if
/// any.
Model make_model(ImportedModel source,
                 std::shared_ptr<WeightCache> weights = std::make_shared<WeightCache>());

/// The Model of a changed copy of `original.source`. The two share their packed weights.
Model derived_model(const Model::Impl& original, ImportedModel source);

/// Opens a changed copy of `original`'s files, which are named as in `Model::files`.
Model model_of_files(std::map<std::string, Bytes> files, const Model::Impl& original);

/// Returns the model if it can be run, and otherwise throws its `refusal`.
Model runnable(Model model);

}  // namespace falconet
