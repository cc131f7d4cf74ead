#pragma once

// The flags of `falconet evaluate`. Only main.cpp includes this, so that CLI11 is compiled once.

#include <CLI/CLI.hpp>

#include "evaluate/command.hpp"

namespace falconet::cli {

constexpr const char* evaluate_examples = R"(Examples:
  falconet evaluate model.tflite --data photos --html report.html
  falconet evaluate int8.onnx --data data.npz --against float.onnx --json)";

inline void add_evaluate_options(CLI::App& command, Options& options, EvaluateOptions& settings) {
  command.add_option("--data", settings.data, "What `train` reads, with or without labels")
      ->required()
      ->option_text("PATH");
  command.add_option("--against", settings.against, "Another model to compare with")
      ->option_text("MODEL");
  command.add_option("--labels", options.labels, "The classes' names, one a line")
      ->option_text("FILE");
  command.add_flag("--json", options.json, "Prints the report as JSON");
  command
      .add_option("--html", options.html,
                  "Writes a page with the confusion matrix and the mistakes")
      ->option_text("FILE");
}

}  // namespace falconet::cli
