#include "execute_network.hpp"

#include <algorithm>
#include <string_view>

#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view execute_network_letters = "ABCDFINPRTabcdefgijklmnopqrsuvwxyz";

constexpr std::string_view execute_network_words[] = {
    // clang-format off
    "MLGOTuningFilePath", "allow-expanded-dims", "armnn-tflite-delegate", "bf16-turbo-mode",
    "cached-network-filepath", "compare-output", "compare-output-with-backend",
    "compare-with-tflite", "compute", "concurrent", "counter-capture-period", "dequantize-output",
    "do-not-print-output", "dynamic-backends-path", "enable-external-profiling", "enable-fast-math",
    "event-based-profiling", "file-format", "file-only-external-profiling", "fp16-turbo-mode",
    "import-inputs-if-aligned", "incoming-capture-file", "infer-output-shape", "input-name",
    "input-tensor-data", "input-tensor-shape", "input-type", "iterations", "model-format",
    "model-path", "number-of-threads", "outgoing-capture-file", "output-name",
    "output-network-details", "output-network-details-only", "output-type", "parse-unsupported",
    "print-intermediate-layers", "print-intermediate-layers-to-file", "quantize-input",
    "reuse-buffers", "save-cached-network", "serialize-to-armnn", "subgraph-number",
    "tflite-executor", "thread-pool-size", "threshold-time", "timeline-profiling", "tuning-level",
    "tuning-path", "visualize-optimized-model", "write-outputs-to-file",
    // clang-format on
};

bool is_execute_network_flag(std::string_view flag) {
  if (flag.starts_with("--")) return std::ranges::count(execute_network_words, flag.substr(2)) > 0;
  return flag.size() == 2 && flag[0] == '-' &&
         execute_network_letters.find(flag[1]) != std::string_view::npos;
}

}  // namespace

std::string execute_network_hint(const std::vector<std::string>& unknown_arguments) {
  for (const std::string& argument : unknown_arguments) {
    const std::string flag = argument.substr(0, argument.find('='));
    if (!is_execute_network_flag(flag)) continue;
    return concat(flag, " is a flag of Arm NN's ExecuteNetwork. docs/armnn.md has Falconet's ",
                  "counterpart of each, as in: falconet run MODEL --backend CpuAcc -i input.txt\n");
  }
  return {};
}

}  // namespace falconet::cli
