#include "c_api/handles.hpp"

namespace falconet::interop {
namespace {

/// As in LiteRT, 0 threads means one.
SessionOptions session_options_of(const TfLiteInterpreterOptions& options) {
  if (options.threads < -1)
    refuse("the number of threads must be 0 or more, or -1 for the default");
  return {.threads = options.threads == -1 ? 0 : std::max(options.threads, 1),
          .log = Reporter::notice};
}

}  // namespace

TfLiteInterpreter::TfLiteInterpreter(const TfLiteModel& model,
                                     const TfLiteInterpreterOptions& settings)
    : options(settings),
      signatures(model.details.signatures),
      main(Session(model.model, session_options_of(settings)), 0, model.details) {}

Subgraph& TfLiteInterpreter::subgraph_of(const TfliteDetails::Signature& signature) {
  if (signature.subgraph == 0) return main;
  if (!others.contains(signature.subgraph)) {
    Session session = main.session().signature(signature.key);
    const FileDetails details = session.model().file_details(signature.subgraph);
    others.try_emplace(signature.subgraph, std::move(session), signature.subgraph, *details.tflite);
  }
  return others.at(signature.subgraph);
}

TfLiteStatus TfLiteInterpreter::cancel() {
  if (!options.is_cancellable) return TfLiteStatus::error;
  main.session().cancel();
  return TfLiteStatus::ok;
}

void resize_input(Subgraph& subgraph, std::int64_t index, const int* dims, std::int32_t rank) {
  if (rank < 0 || (rank > 0 && dims == nullptr)) refuse("an input's new shape is missing");
  subgraph.resize_input(index, Shape(dims, dims + rank));
}

}  // namespace falconet::interop
