// Writes the optimised graph as a text listing, and in Graphviz's DOT language.

#include <algorithm>
#include <sstream>

#include "debug/formatting.hpp"
#include "debug/reports.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

std::string type_text(const StagePlan::Value& value) {
  return concat(falconet::name_of(value.dtype), describe(value.shape));
}

/// Lists values as "%3". A value's type is shown where it is defined, and a constant's wherever it
/// is used.
std::string values_text(const StagePlan& stage, const std::vector<size_t>& positions,
                        bool defines) {
  std::vector<std::string> parts;
  for (const size_t position : positions) {
    const StagePlan::Value& value = stage.values[position];
    parts.push_back(value.is_constant ? "constant " + type_text(value)
                    : defines         ? concat("%", position, ": ", type_text(value))
                                      : concat("%", position));
  }
  return join_names(parts);
}

/// A DOT label with these lines. Graphviz interprets backslash escapes and HTML entities in a
/// label, so both are escaped.
std::string dot_label(const std::vector<std::string>& lines) {
  constexpr size_t longest = 100;
  std::string label;
  for (const std::string& line : lines) {
    if (!label.empty()) label += "\\n";
    size_t length = 0;
    for (const char letter : join_names({line})) {
      const bool starts_character = (letter & 0xC0) != 0x80;
      if (starts_character && length++ == longest) {
        label += "\\n";
        length = 1;
      }
      if (letter == '"' || letter == '\\') label += '\\';
      label += letter == '&' ? "&amp;" : std::string{letter};
    }
  }
  return concat("label=\"", label, "\"");
}

void write_stage(std::ostream& out, const StagePlan& stage, size_t number) {
  std::vector<std::string> writers(stage.values.size());
  const auto connect = [&](size_t position, const std::string& reader) {
    if (writers[position].empty()) return;
    out << "  " << writers[position] << " -> " << reader << " ["
        << dot_label({" " + type_text(stage.values[position])}) << "];\n";
  };
  const auto add_port = [&](const char* role, size_t index) {
    std::string id = concat(role, number, "_", index);
    out << "  " << id << " [shape=ellipse, " << dot_label({concat(role, " ", index)}) << "];\n";
    return id;
  };
  for (size_t i = 0; i < stage.inputs.size(); ++i) writers[stage.inputs[i]] = add_port("input", i);
  for (size_t i = 0; i < stage.nodes.size(); ++i) {
    const StagePlan::Node& node = stage.nodes[i];
    const std::string id = concat("node", number, "_", i);
    std::vector<std::string> lines{node.operation + (node.backend.empty() ? "" : " on ") +
                                   node.backend};
    for (const std::string& layer : node.layers) lines.push_back(join_shortened_names({layer}));
    lines.insert(lines.end(), node.refusals.begin(), node.refusals.end());
    const char* colour = !node.refusals.empty() ? "#fde3c8"
                         : node.backend.empty() ? "white"
                                                : "#dcebfa";
    out << "  " << id << " [fillcolor=\"" << colour << "\", " << dot_label(lines) << "];\n";
    for (const size_t input : node.inputs) connect(input, id);
    for (const size_t output : node.outputs) writers[output] = id;
  }
  for (size_t i = 0; i < stage.outputs.size(); ++i)
    connect(stage.outputs[i], add_port("output", i));
}

}  // namespace

std::string to_listing(const StagePlan& stage) {
  std::string lines = concat("  inputs ", values_text(stage, stage.inputs, true), "\n");
  for (const StagePlan::Node& node : stage.nodes) {
    lines += concat("  ", values_text(stage, node.outputs, true), " = ", node.operation, "(",
                    values_text(stage, node.inputs, false), ")", node.attributes.empty() ? "" : " ",
                    node.attributes, "  # ", node.backend, node.backend.empty() ? "" : ": ",
                    join_shortened_names(node.layers), "\n");
  }
  return concat(lines, "  outputs ", values_text(stage, stage.outputs, false));
}

std::string to_dot(const std::vector<StagePlan>& stages) {
  std::ostringstream out;
  out << "digraph model {\n"
      << "  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=sans];\n"
      << "  edge [fontname=sans, fontsize=10];\n";
  for (size_t i = 0; i < stages.size(); ++i) {
    const bool is_boxed = stages.size() > 1;
    if (is_boxed) out << "subgraph cluster" << i << " {\n  label=\"stage " << i + 1 << "\";\n";
    write_stage(out, stages[i], i);
    if (is_boxed) out << "}\n";
  }
  out << "}\n";
  return out.str();
}

}  // namespace falconet::cli
