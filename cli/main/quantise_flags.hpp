#pragma once

// The flags of `falconet quantise`. Only main.cpp includes this, so that CLI11 is compiled once.

#include <CLI/CLI.hpp>

#include "main/real_range.hpp"
#include "quantise/command.hpp"

namespace falconet::cli {

constexpr const char* quantise_examples = R"(Examples:
  falconet quantise model.tflite --data photos -o int8.tflite
  falconet quantise model.onnx --data data.npz --max-drop 0.5 -o int8.onnx
  falconet quantise decoder.onnx --weights int4 -o int4.onnx)";

inline void add_quantise_options(CLI::App& command, Options& options, QuantiseOptions& settings) {
  QuantiserOptions& quantiser = settings.quantiser;
  const auto add = [&](const char* name, auto& value, const char* text, const char* purpose) {
    return command.add_option(name, value, purpose)->option_text(text);
  };
  const auto one_of = [](std::vector<std::string> names) {
    return CLI::IsMember(std::move(names), CLI::ignore_case);
  };
  const CLI::Range count(1, 1'000'000'000);
  add("-o,--output", options.output, "FILE", "The result, in the model's own format")->required();
  CLI::Option* data =
      add("--data", settings.data, "PATH", "What `train` reads, with or without labels");
  add("--samples", settings.samples, "N", "How many of them to calibrate on (default 200)")
      ->check(count)
      ->needs(data);
  add("--validation", settings.validation, "PATH", "Other data to measure the result on");
  add("--validation-samples", settings.validation_samples, "N",
      "How many to measure on (default 1000)")
      ->check(count);
  add("--labels", options.labels, "FILE", "The classes' names, one a line");

  CLI::Option* weights = add("--weights", quantiser.weights, "TYPE",
                             "int8, int4 or fp16: quantises only the weights, and needs no data")
                             ->transform(one_of({"int8", "int4", "fp16"}));
  add("--block-size", quantiser.block_size, "N", "Weights that share a scale: 16 to 256")
      ->needs(weights);
  add("--ranges", quantiser.ranges, "METHOD",
      "minmax, percentile, mse, or auto (default) for the best")
      ->transform(one_of({"auto", "minmax", "percentile", "mse"}))
      ->excludes(weights);
  add("--percentile", quantiser.percentile, "P", "Implies --ranges percentile (default 99.99)")
      ->check(real_range(50, 100))
      ->excludes(weights);
  command
      .add_flag("--no-bias-correction", settings.no_bias_correction, "Leaves biases as they are")
      ->excludes(weights);
  add("--io", settings.io, "TYPE", "int8, uint8 or float32: the type of float inputs and outputs")
      ->transform(one_of({"int8", "uint8", "float32", "float"}))
      ->excludes(weights);
  add("--keep-float", quantiser.keep_float, "LAYER ...", "Names or operators, with * and ?");
  add("--max-error", quantiser.max_error, "E",
      "Keeps layers in float until the relative RMS error is at most this")
      ->check(real_range(0, 1000));
  add("--max-drop", quantiser.max_drop, "POINTS",
      "The same, until accuracy drops by at most this many points")
      ->check(real_range(0, 100));
  command.add_flag("--json", options.json, "Prints the report as JSON");
}

}  // namespace falconet::cli
