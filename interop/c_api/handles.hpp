#pragma once

// What lies behind the C API's opaque pointers.

#include <map>

#include "c_api/reporter.hpp"
#include "c_api/subgraph.hpp"

namespace falconet::interop {

struct TfLiteModel {
  Model model;
  /// Of the first subgraph.
  TfliteDetails details;
};

struct TfLiteInterpreterOptions {
  /// -1 leaves the choice to the runtime.
  int threads = -1;
  bool is_cancellable = false;
  Reporter reporter;
};

/// It needs neither its model nor its options once it is made.
struct TfLiteInterpreter {
  TfLiteInterpreter(const TfLiteModel& model, const TfLiteInterpreterOptions& settings);

  /// A signature's subgraph, which is opened when it is first asked for.
  Subgraph& subgraph_of(const TfliteDetails::Signature& signature);

  /// Ends the run in progress, whichever signature it is of.
  TfLiteStatus cancel();

  TfLiteInterpreterOptions options;
  std::vector<TfliteDetails::Signature> signatures;
  Subgraph main;
  /// By their numbers in the file.
  std::map<std::int64_t, Subgraph> others;
};

/// Resizes an input to the shape that the application gives.
void resize_input(Subgraph& subgraph, std::int64_t index, const int* dims, std::int32_t rank);

}  // namespace falconet::interop
