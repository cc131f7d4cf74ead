// The entry point of the `falconet` command: declares each subcommand's flags, and calls it.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>

#include "commands.hpp"
#include "execute_network.hpp"
#include "falconet/falconet.hpp"
#include "main/evaluate_flags.hpp"
#include "main/quantise_flags.hpp"
#include "main/real_range.hpp"
#include "main/train_flags.hpp"
#include "main/vision_flags.hpp"
#include "message.hpp"
#include "platform/terminal.hpp"
#include "visible_text.hpp"

namespace falconet::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;
constexpr int finding_status = 3;

constexpr const char* overview = R"(Examples:
  falconet run model.tflite -i photo.jpg --labels labels.txt
  falconet run model.onnx -i inputs.npz -o outputs.npz
  falconet bench model.onnx --threads 1
  falconet inspect model.onnx
  falconet profile model.onnx --html profile.html
  falconet verify model.onnx --backend cpu
  falconet evaluate model.tflite --data photos/ --html report.html
  falconet train model.tflite --new-classifier --data photos/ -o mine.tflite
  falconet quantise model.tflite --data photos/ -o int8.tflite
  falconet devices

`falconet run --help` lists a command's options.
Exit status: 0 on success, 1 if the model or a file is at fault, 2 on a usage error,
3 if `verify` or `check-plugin` finds a fault.)";

constexpr const char* run_examples = R"(Examples:
  falconet run model.tflite -i photo.jpg --labels labels.txt
  falconet run model.onnx -i photo.png --mean 123.7,116.3,103.5 --std 58.4,57.1,57.4
  falconet run detector.tflite -i photo.jpg --draw boxes.png
  falconet run yolo.onnx -i photo.jpg --task objects --labels coco.txt --threshold 0.4
  ffmpeg -i video.mp4 -pix_fmt yuv420p -f yuv4mpegpipe - | falconet run yolo11n.onnx -i -
  falconet run yolo11n.onnx -i - --format nv12 --size 1920x1080 --matrix bt709 --range limited
  falconet run model.tflite -i photos/ -o results.jsonl
  falconet run model.onnx -i ids=ids.npy mask=mask.npy -o outputs.npz
  falconet run model.onnx -i inputs.npz --backend reference)";

constexpr const char* bench_examples = R"(Examples:
  falconet bench model.tflite --threads 1
  falconet bench model.onnx --shape input=1x3x224x224 --json
  falconet bench model.onnx -i inputs.npz --runs 1000
  falconet bench model.onnx --shape input_ids=1x5..70
  falconet bench model.onnx --shape image=1x3x160..640:32x320

With a range, FIRST..LAST or FIRST..LAST:STEP, each run has another shape. Equal ranges move
together, and so do other inputs' dimensions of the same name.)";

constexpr const char* inspect_examples = R"(Examples:
  falconet inspect model.tflite
  falconet inspect model.onnx --shape input=1x3x224x224 --json
  falconet inspect model.onnx --graph --dot graph.dot)";

constexpr const char* profile_examples = R"(Examples:
  falconet profile model.tflite --threads 1
  falconet profile model.onnx --shape input=1x3x224x224 --html profile.html --trace trace.json)";

constexpr const char* verify_examples = R"(Examples:
  falconet verify model.tflite -i photo.jpg --backend cpu
  falconet verify model.onnx -i inputs.npz --precision fp16 --keep-fp32 head/conv

Exit status: 3 for an error beyond rounding, NaN or fp16 overflow. Saturation is only a warning.)";

constexpr const char* tune_examples = R"(Examples:
  falconet tune model.tflite
  falconet tune model.onnx --backend opencl --shape input=1x3x224x224 --precision fp16)";

constexpr const char* check_plugin_examples = R"(Examples:
  falconet check-plugin build/libfalconet_backend_npu.so
  falconet check-plugin npu:core=1 --precision fp16

Exit status: 3 if a case fails, or if the plug-in claims none.)";

void add_limits(CLI::App& command, Limits& limits) {
  const auto add = [&](const char* name, auto& limit, const char* purpose) {
    return command.add_option(name, limit, purpose)->group("Limits")->option_text("N");
  };
  add("--max-memory", limits.memory, "Bytes, such as 500MB or 2GB (default: the machine's)")
      ->transform(CLI::AsSizeValue(false));
  add("--max-rank", limits.rank, "Dimensions of a tensor (default 16)");
  add("--max-operators", limits.operators, "Operators in a graph (default 1000000)");
  add("--max-nesting", limits.nesting, "Branches, loops and calls within each other (default 100)");
  add("--max-iterations", limits.iterations, "Iterations of loops in one run (default 4194304)");
}

/// Adds a subcommand with the options that all model commands share.
CLI::App& add_command(CLI::App& app, const char* name, const char* purpose, const char* examples,
                      Options& options) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.footer(examples);
  command.add_option("MODEL", options.model, "A .tflite, .onnx or .armnn file")
      ->required()
      ->type_name("");
  command
      .add_option("--shape", options.shapes,
                  "Sets an input's open dimensions, or resizes a .tflite")
      ->option_text("[NAME=]1x3x224x224 ...");
  command.add_option("--signature", options.signature, "The TFLite signature to use")
      ->option_text("NAME");
  command
      .add_option("--weight-cache", options.weight_cache,
                  "Keeps packed weights there, for a quicker start")
      ->option_text("FOLDER");
  command
      .add_option_function<std::vector<std::string>>(
          "--operators", [](const auto& paths) { std::ranges::for_each(paths, load_operators); },
          "Loads custom operators from a shared library")
      ->option_text("LIBRARY ...");
  add_limits(command, options.limits);
  return command;
}

void add_input_options(CLI::App& command, Options& options) {
  command
      .add_option("-i,--input", options.inputs, "Inputs: .npy, .npz, text, JPEG, PNG, WebP or BMP")
      ->option_text("[NAME=]FILE ...");
  command.add_option("--mean", options.mean, "Subtracted from an image's pixels (0 to 255)")
      ->delimiter(',')
      ->option_text("M|R,G,B");
  command.add_option("--std", options.deviation, "Divides the pixels after that")
      ->delimiter(',')
      ->option_text("S|R,G,B");
  add_preparation_options(command, options);
  command.add_flag("--quantise", options.quantise,
                   "Takes a text file's numbers as real, not as a quantised input's integers");
  command.add_flag("--quantize", options.quantise, "The same as --quantise")
      ->excludes("--quantise");
}

void add_backend_options(CLI::App& command, Options& options) {
  command
      .add_option("--backend", options.backend,
                  "In order: cpu (default), vulkan[:N], opencl[:N], gpu, reference, a plug-in")
      ->option_text("A[,B...]");
  command
      .add_option("--precision", options.precision,
                  "fp32 (default), or fp16 or bf16 where the hardware has it")
      ->transform(CLI::IsMember({"fp32", "fp16", "bf16"}, CLI::ignore_case))
      ->option_text("P");
  command
      .add_option("--keep-fp32", options.keep_fp32,
                  "Layers that stay in float32 under fp16 or bf16")
      ->option_text("LAYER ...");
  command.add_flag("--no-fast-math", options.no_fast_math,
                   "No Winograd, no sums reordered across operators, no denormals flushed");
}

void add_session_options(CLI::App& command, Options& options) {
  add_backend_options(command, options);
  command.add_flag("--no-fallback", options.no_fallback, "Fails rather than use another backend");
  command
      .add_option("--threads", options.threads,
                  "Default: the cores that the process may use, except very slow ones")
      ->check(CLI::Range(0, 1024))
      ->option_text("N");
  command.add_option("--state", options.state, "Feeds an input from an output of the run before")
      ->option_text("IN=OUT ...");
  command.add_option("--timeout", options.timeout, "Gives up on a run after this many seconds")
      ->group("Limits")
      ->option_text("S");
}

void add_commands(CLI::App& app, Options& options) {
  CLI::App& runner = add_command(app, "run", "Runs a model once, or on many images or frames",
                                 run_examples, options);
  add_input_options(runner, options);
  runner
      .add_option("-o,--output", options.output,
                  "Writes the outputs to a .npz or .npy, or JSON to a .jsonl")
      ->option_text("FILE");
  add_result_options(runner, options);
  add_frame_options(runner, options.frames);
  runner.add_flag("--json", options.json, "Prints the result as a line of JSON");
  runner.add_option("--tensor", options.tensors, "Adds intermediate tensors to the outputs")
      ->excludes("--labels", "--draw", "--task", "--head")
      ->option_text("NAME ...");
  add_session_options(runner, options);
  runner.callback([&] { run(options); });

  CLI::App& timer = add_command(app, "bench", "Times a model, on random or given inputs",
                                bench_examples, options);
  add_input_options(timer, options);
  add_session_options(timer, options);
  CLI::Option* seconds =
      timer.add_option("--seconds", options.seconds, "How long to time (default 2)")
          ->check(real_range(0, 86400))
          ->option_text("S");
  timer.add_option("--runs", options.runs, "Times this many runs instead")
      ->check(CLI::Range(1, 100'000'000))
      ->excludes(seconds)
      ->option_text("N");
  timer.add_flag("--json", options.json, "Prints the figures as JSON");
  timer.callback([&] { bench(options); });
}

void add_inspect(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "inspect", "Describes a model, and how it would be run",
                                  inspect_examples, options);
  add_input_options(command, options);
  add_backend_options(command, options);
  command.add_flag("--graph", options.graph, "Lists the optimised graph and its steps too");
  command.add_option("--dot", options.dot, "Writes the optimised graph for Graphviz")
      ->option_text("FILE");
  command.add_flag("--json", options.json, "Prints all of it as JSON");
  command.callback([&] {
    options.placement = command.count("--backend") > 0;
    inspect(options);
  });
}

void add_profile(CLI::App& app, Options& options) {
  CLI::App& command =
      add_command(app, "profile", "Finds the slow layers", profile_examples, options);
  add_input_options(command, options);
  add_session_options(command, options);
  command.add_option("--runs", options.runs, "How many to time (default: a second's worth)")
      ->check(CLI::Range(1, 1'000'000))
      ->option_text("N");
  command.add_flag("--all-steps", options.all_steps, "Lists every step, and not only the slowest");
  command.add_flag("--json", options.json, "Prints the profile as JSON");
  command.add_option("--html", options.html, "Writes a page with a table, timeline and roofline")
      ->option_text("FILE");
  command.add_option("--trace", options.trace, "Writes a trace that Perfetto opens")
      ->option_text("FILE");
  command.callback([&] { profile(options); });
}

void add_verify(CLI::App& app, Options& options, int& status) {
  CLI::App& command =
      add_command(app, "verify", "Finds the wrong layer, beside the reference backend",
                  verify_examples, options);
  add_input_options(command, options);
  add_session_options(command, options);
  command.add_flag("--json", options.json, "Prints the findings as JSON");
  command.callback([&] { status = verify(options) ? 0 : finding_status; });
}

void add_check_plugin(CLI::App& app, Options& options, int& status) {
  CLI::App& command = *app.add_subcommand(
      "check-plugin", "Holds each kind of layer on a plug-in against the reference backend");
  command.footer(check_plugin_examples);
  command.add_option("PLUGIN", options.backend, "Its name or path, and perhaps :OPTIONS")
      ->required()
      ->type_name("");
  command.add_option("--precision", options.precision, "fp16 lets it round float32 layers")
      ->transform(CLI::IsMember({"fp32", "fp16"}, CLI::ignore_case))
      ->option_text("P");
  command.callback([&] { status = check_plugin(options) ? 0 : finding_status; });
}

void add_train_command(CLI::App& app, Options& options, TrainOptions& settings) {
  CLI::App& command = add_command(app, "train", "Trains or fine-tunes a model, and writes it",
                                  train_examples, options);
  add_train_options(command, options, settings);
  add_input_options(command, options);
  add_session_options(command, options);
  for (const char* name : {"--input", "--quantise", "--quantize", "--precision", "--keep-fp32",
                           "--state", "--timeout", "--fit", "--filter", "--fill", "--bgr"}) {
    command.remove_option(command.get_option(name));
  }
  command.callback([&] {
    options.fit = "stretch";  // The trained model's metadata can't record another.
    train(options, settings);
  });
}

void add_evaluate_command(CLI::App& app, Options& options, EvaluateOptions& settings) {
  CLI::App& command =
      add_command(app, "evaluate", "Measures a classifier's accuracy, or compares two models",
                  evaluate_examples, options);
  add_evaluate_options(command, options, settings);
  add_input_options(command, options);
  add_session_options(command, options);
  for (const char* name : {"--input", "--quantise", "--quantize", "--state"}) {
    command.remove_option(command.get_option(name));
  }
  command.callback([&] { evaluate(options, settings); });
}

void add_quantise_command(CLI::App& app, Options& options, QuantiseOptions& settings) {
  CLI::App& command =
      add_command(app, "quantise", "Makes an 8-bit model, or one with smaller weights",
                  quantise_examples, options);
  command.alias("quantize");
  command.get_option("MODEL")->description("A .tflite or .onnx file");
  add_quantise_options(command, options, settings);
  add_input_options(command, options);
  add_session_options(command, options);
  for (const char* name : {"--input", "--quantise", "--quantize", "--precision", "--keep-fp32",
                           "--state", "--weight-cache"}) {
    command.remove_option(command.get_option(name));
  }
  command.callback([&] {
    if (command.count("--percentile") > 0 && command.count("--ranges") == 0)
      settings.quantiser.ranges = "percentile";
    quantise_file(options, settings);
  });
}

void add_device_commands(CLI::App& app, Options& options) {
  app.add_subcommand("devices", "Lists the backends and GPUs, and why any is unavailable")
      ->callback(list_devices);
  CLI::App& command =
      add_command(app, "tune", "Finds and stores the fastest kernels for a GPU (default: gpu)",
                  tune_examples, options);
  add_input_options(command, options);
  add_backend_options(command, options);
  command.get_option("--backend")->description("gpu (default), vulkan[:N] or opencl[:N]");
  command.callback([&] {
    if (command.count("--backend") == 0) options.backend = "gpu";
    tune(options);
  });
}

/// An option that takes a list would swallow a model path that follows it, as in `bench --shape 1x3
/// m.onnx -i x.npy`. So this moves the model to just after the subcommand.
void put_model_first(std::span<char*> arguments) {
  if (arguments.size() < 3 || arguments[2][0] != '-') return;
  const auto model = std::ranges::find_if(arguments.subspan(2), [](char* const& argument) {
    const std::string_view word = argument, before = *(&argument - 1);
    const bool is_other =
        before == "-o" || before == "--output" || before == "--against" || word.starts_with('-');
    return !is_other &&
           (word.ends_with(".onnx") || word.ends_with(".tflite") || word.ends_with(".armnn"));
  });
  if (model != arguments.end()) std::rotate(arguments.begin() + 2, model, model + 1);
}

int execute(int count, char** arguments) {
  Options options;
  int status = 0;
  CLI::App app("Falconet runs .tflite, .onnx and .armnn models.", "falconet");
  // On Windows, a path that starts with a slash would otherwise be taken for a flag.
  app.allow_windows_style_options(false);
  app.set_version_flag("--version", concat("falconet ", version()));
  app.require_subcommand(0, 1);
  add_commands(app, options);
  add_inspect(app, options);
  add_profile(app, options);
  add_verify(app, options, status);
  EvaluateOptions evaluation;
  add_evaluate_command(app, options, evaluation);
  TrainOptions training;
  add_train_command(app, options, training);
  QuantiseOptions quantising;
  add_quantise_command(app, options, quantising);
  add_device_commands(app, options);
  add_check_plugin(app, options, status);
  app.footer(overview);
  // An error may quote an argument, which can be a file name that holds control characters.
  app.failure_message([](const CLI::App* command, const CLI::Error& error) {
    return CLI::FailureMessage::simple(command,
                                       CLI::Error(error.get_name(), visible(error.what()))) +
           execute_network_hint(command->remaining(true));
  });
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
  return status;
}

}  // namespace
}  // namespace falconet::cli

int main(int count, char** arguments) {
  try {
    falconet::platform::prepare_standard_streams();
    return falconet::cli::execute(count, arguments);
  } catch (const std::bad_alloc&) {
    falconet::cli::notice("memory ran out");
  } catch (const std::exception& error) {
    falconet::cli::notice(error.what());
  }
  return falconet::cli::failure_status;
}
