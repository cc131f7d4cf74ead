#include "runtime/placement.hpp"

#include <algorithm>
#include <cctype>

namespace falconet {
namespace {

/// The names in a list, in lower case, whatever separates them.
std::vector<std::string> split_names(std::string_view list) {
  std::vector<std::string> names(1);
  for (const unsigned char letter : list) {
    if (letter == ',' || letter == ';' || std::isspace(letter) != 0) {
      names.emplace_back();
    } else {
      names.back() += static_cast<char>(std::tolower(letter));
    }
  }
  std::erase(names, "");
  return names;
}

}  // namespace

std::string names_of(const Origins& origins) {
  constexpr size_t most_listed = 4;
  std::string names;
  for (size_t i = 0; i < std::min(origins.size(), most_listed); ++i) {
    names += text("{}'{}'", i == 0 ? "" : ", ", origins[i]);
  }
  return origins.size() > most_listed ? names + ", ..." : names;
}

Placement::Placement(const SessionOptions& options) {
  std::vector<std::string> names = split_names(options.backend);
  if (names.empty()) {
    fail(Error::Kind::invalid_argument, "no backend is named; give one, such as 'cpu'");
  }
  if (options.fallback) names.insert(names.end(), {"cpu", "reference"});
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (std::find(names.begin(), name, *name) == name) backends_.push_back(make_backend(*name));
  }

  const std::vector<std::string> precision = split_names(options.precision);
  if (precision.size() != 1 || (precision[0] != "fp32" && precision[0] != "fp16")) {
    fail(Error::Kind::invalid_argument, "there is no precision named '{}': choose fp32 or fp16",
         options.precision);
  }
  uses_halves_ = precision[0] == "fp16" && backends_.front()->has_halves();
}

const Backend* Placement::choose(const Node& node, std::vector<std::string>& refused) {
  const auto label = [&] { return text("{} of {}", node.op->name(), names_of(node.origins)); };
  std::string reasons;
  for (const auto& backend : backends_) {
    if (const auto refusal = backend->refusal(node)) {
      reasons += text("{}{}: {}", reasons.empty() ? "" : "; ", backend->name(), *refusal);
      continue;
    }
    if (!reasons.empty() && reported_.insert(label()).second) {
      notices_.push_back(text("{} falls back to {} ({})", label(), backend->name(), reasons));
    }
    return backend.get();
  }
  refused.push_back(text("{} ({})", label(), reasons));
  return nullptr;
}

std::vector<Step> Placement::compile(const CompileContext& context) {
  std::vector<const Node*> nodes;
  std::vector<const Backend*> places;
  std::vector<std::string> refused;
  for (const Node* node : context.uses.live_nodes()) {
    if (node->op->is_view()) continue;
    nodes.push_back(node);
    places.push_back(choose(*node, refused));
  }
  if (!refused.empty()) {
    std::set<std::string_view> listed;
    std::string lines;
    for (const std::string& line : refused) {
      if (listed.insert(line).second) lines += "\n  " + line;
    }
    unsupported("the chosen backends can't run these nodes; allow fallback or add a backend:{}",
                lines);
  }

  std::vector<Step> steps;
  for (size_t begin = 0, end = 0; begin < nodes.size(); begin = end) {
    while (end < nodes.size() && places[end] == places[begin]) ++end;
    const auto partition = std::span(nodes).subspan(begin, end - begin);
    for (Step& step : places[begin]->compile(partition, context)) steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace falconet
