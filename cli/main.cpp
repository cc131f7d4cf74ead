#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>

#include "commands.hpp"
#include "falconet/falconet.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

constexpr const char* overview = R"(Examples:
  falconet run model.tflite -i photo.jpg --labels labels.txt
  falconet run model.onnx -i inputs.npz -o outputs.npz
  falconet bench model.onnx --threads 1
  falconet inspect model.onnx

`falconet run --help` lists a command's options.
Exit status: 0 on success, 1 if the model or a file is at fault, 2 on a usage error.)";

constexpr const char* run_examples = R"(Examples:
  falconet run model.tflite -i photo.jpg --labels labels.txt
  falconet run model.onnx -i photo.png --mean 123.7,116.3,103.5 --std 58.4,57.1,57.4
  falconet run detector.tflite -i photo.jpg --draw boxes.png
  falconet run model.tflite -i photos/ -o results.jsonl
  falconet run model.onnx -i ids=ids.npy mask=mask.npy -o outputs.npz
  falconet run model.onnx -i inputs.npz --backend reference)";

constexpr const char* bench_examples = R"(Examples:
  falconet bench model.tflite --threads 1
  falconet bench model.onnx --shape input=1x3x224x224 --json
  falconet bench model.onnx -i inputs.npz --runs 1000)";

constexpr const char* inspect_examples = R"(Examples:
  falconet inspect model.tflite
  falconet inspect model.onnx --shape input=1x3x224x224)";

CLI::App& add_command(CLI::App& app, const char* name, const char* purpose, const char* examples,
                      Options& options) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.footer(examples);
  command.add_option("MODEL", options.model, "A .tflite or .onnx file")->required()->type_name("");
  command.add_option("--shape", options.shapes, "Fixes an input's open dimensions")
      ->option_text("[NAME=]1x3x224x224 ...");
  command.add_option("--signature", options.signature, "The TFLite signature to use")
      ->option_text("NAME");
  return command;
}

void add_input_options(CLI::App& command, Options& options) {
  command.add_option("-i,--input", options.inputs, "Inputs: .npy, .npz, text, JPEG, PNG or BMP")
      ->option_text("[NAME=]FILE ...");
  command.add_option("--mean", options.mean, "Subtracted from an image's pixels (0 to 255)")
      ->delimiter(',')
      ->option_text("M|R,G,B");
  command.add_option("--std", options.deviation, "Divides the pixels after that")
      ->delimiter(',')
      ->option_text("S|R,G,B");
  command.add_flag("--quantise", options.quantise,
                   "Takes a text file's numbers as real, not as a quantised input's integers");
}

void add_backend_options(CLI::App& command, Options& options) {
  command
      .add_option("--backend", options.backend, "In order of preference: cpu (default), reference")
      ->option_text("A[,B...]");
  command
      .add_option("--precision", options.precision,
                  "fp32 (default), or fp16 where the hardware has it")
      ->transform(CLI::IsMember({"fp32", "fp16"}, CLI::ignore_case))
      ->option_text("P");
}

void add_session_options(CLI::App& command, Options& options) {
  add_backend_options(command, options);
  command.add_flag("--no-fallback", options.no_fallback, "Fails rather than use another backend");
  command
      .add_option("--threads", options.threads, "Default: the fast cores that the process may use")
      ->check(CLI::Range(0, 4096))
      ->option_text("N");
  command.add_option("--state", options.state, "Feeds an input from an output of the run before")
      ->option_text("IN=OUT ...");
}

void add_commands(CLI::App& app, Options& options) {
  CLI::App& runner =
      add_command(app, "run", "Runs a model once, or on a folder of images", run_examples, options);
  add_input_options(runner, options);
  runner
      .add_option("-o,--output", options.output,
                  "Writes the outputs to a .npz or .npy, or JSON to a .jsonl")
      ->option_text("FILE");
  runner.add_option("--labels", options.labels, "The classes' names, one a line")
      ->option_text("FILE");
  runner.add_option("--draw", options.draw, "Draws the objects or the segmentation on the image")
      ->option_text("FILE|FOLDER");
  runner.add_option("--threshold", options.threshold, "The least score of an object (default 0.5)")
      ->check(CLI::Range(0.0, 1.0))
      ->option_text("S");
  runner.add_flag("--json", options.json, "Prints the result as a line of JSON");
  add_session_options(runner, options);
  runner.callback([&] { run(options); });

  CLI::App& timer = add_command(app, "bench", "Times a model, on random or given inputs",
                                bench_examples, options);
  add_input_options(timer, options);
  add_session_options(timer, options);
  CLI::Option* seconds =
      timer.add_option("--seconds", options.seconds, "How long to time (default 2)")
          ->check(CLI::Range(0.0, 86400.0))
          ->option_text("S");
  timer.add_option("--runs", options.runs, "Times this many runs instead")
      ->check(CLI::Range(1, 100'000'000))
      ->excludes(seconds)
      ->option_text("N");
  timer.add_flag("--json", options.json, "Prints the figures as JSON");
  timer.callback([&] { bench(options); });

  CLI::App& inspector =
      add_command(app, "inspect", "Lists a model's inputs, outputs, operators and size",
                  inspect_examples, options);
  add_backend_options(inspector, options);
  inspector.callback([&] { inspect(options); });
}

/// An option that takes a list would swallow a model after it, as in `bench --shape 1x3 m.onnx -i
/// x.npy`, so the model is moved to just after the subcommand.
void put_model_first(std::span<char*> arguments) {
  if (arguments.size() < 3 || arguments[2][0] != '-') return;
  const auto model = std::ranges::find_if(arguments.subspan(2), [](std::string_view word) {
    return word.ends_with(".onnx") || word.ends_with(".tflite");
  });
  if (model != arguments.end()) std::rotate(arguments.begin() + 2, model, model + 1);
}

int execute(int count, char** arguments) {
  Options options;
  CLI::App app("Falconet runs .tflite and .onnx models.", "falconet");
  app.set_version_flag("--version", concat("falconet ", version()));
  app.require_subcommand(0, 1);
  add_commands(app, options);
  app.footer(overview);
  put_model_first({arguments, static_cast<size_t>(count)});
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return usage_status;
  }
  if (!std::cout.flush()) fail("can't write to standard output");
  return 0;
}

}  // namespace
}  // namespace falconet::cli

int main(int count, char** arguments) {
  try {
    return falconet::cli::execute(count, arguments);
  } catch (const std::bad_alloc&) {
    falconet::cli::notice("memory ran out");
  } catch (const std::exception& error) {
    falconet::cli::notice(error.what());
  }
  return falconet::cli::failure_status;
}
