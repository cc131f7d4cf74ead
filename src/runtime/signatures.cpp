// Session::signature: a session of another of a model's signatures, on the same SessionCore.

#include <algorithm>

#include "runtime/session.hpp"

namespace falconet {
namespace {

/// Imports a signature other than the model's own.
Model model_of_signature(const Model::Impl& model, const std::string& name) {
  if (!model.source.import_signature) {
    fail(Error::Kind::invalid_argument,
         "the signature '{}' is asked for, but only a TFLite model has signatures", name);
  }
  ImportedModel source = model.source.import_signature(name);
  source.files = model.source.files;
  Model result = make_model(std::move(source), model.shared_weights);
  result.impl()->metadata = model.metadata;
  result.impl()->metadata_fault = model.metadata_fault;
  result.impl()->options = model.options;
  result.impl()->paths = model.paths;
  return result;
}

/// Adds to `notices` what the importer says of a signature that is new to the session.
Model find_signature(SessionCore& core, const std::string& name,
                     std::vector<std::string>& notices) {
  const ImportedModel& source = core.model.impl()->source;
  if (name.empty() || name == source.signature) return core.model;
  if (const auto found = core.signatures.find(name); found != core.signatures.end()) {
    return found->second;
  }
  Model model = model_of_signature(*core.model.impl(), name);
  for (const std::string& notice : model.impl()->source.notices) {
    if (std::ranges::count(source.notices, notice) == 0) notices.push_back(notice);
  }
  core.signatures.emplace(name, model);
  return model;
}

}  // namespace

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Session Session::signature(const std::string& name) {
  std::unique_ptr<Impl> made;
  std::vector<std::string> notices;
  with_session_locked(*impl_, [&] {
    made = std::make_unique<Impl>(impl_->core, find_signature(*impl_->core, name, notices));
  });
  if (impl_->log) std::ranges::for_each(notices, impl_->log);
  return Session(std::move(made));
}

}  // namespace falconet
