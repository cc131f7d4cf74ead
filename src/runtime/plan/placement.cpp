#include "runtime/plan/placement.hpp"

#include <algorithm>
#include <cctype>

#include "backends/compile_failure.hpp"
#include "backends/devices.hpp"
#include "ir/compact_tensor.hpp"
#include "ops/plugin_layer.hpp"
#include "passes/match.hpp"
#include "passes/plugin/offer_layers.hpp"
#include "runtime/plan/partitions.hpp"
#include "runtime/plan/residents.hpp"

namespace falconet {
namespace {

/// The names in a list, whatever separates them. A name is put in lower case, but a plug-in's path
/// and the options after a colon are kept as they are. A word that has a slash may go on past
/// spaces, up to the next comma or semicolon.
std::vector<std::string> split_names(std::string_view list) {
  constexpr std::string_view separators = ",; \t\n\v\f\r";
  std::vector<std::string> names;
  for (size_t start = 0; (start = list.find_first_not_of(separators)) != std::string_view::npos;) {
    list.remove_prefix(start);
    std::string_view word = list.substr(0, list.find_first_of(separators));
    if (has_folder(word)) {
      word = list.substr(0, list.find_first_of(",;"));
      word = word.substr(0, word.find_last_not_of(separators) + 1);
    }
    list.remove_prefix(word.size());
    std::string& name = names.emplace_back(word);
    const std::string_view before_options = without_options(word);
    if (is_plugin_path(before_options)) continue;
    std::ranges::transform(before_options, name.begin(), [](unsigned char letter) {
      return static_cast<char>(std::tolower(letter));
    });
  }
  return names;
}

Precision precision_named(const std::string& name) {
  const std::vector<std::string> words = split_names(name);
  std::string known;
  for (const PrecisionInfo& info : precisions) {
    if (words.size() == 1 && words[0] == info.name) return info.precision;
    known += text("{}{}", known.empty() ? "" : " or ", info.name);
  }
  fail(Error::Kind::invalid_argument, "there is no precision named '{}': choose {}", name, known);
}

std::string label_of(const Node& node) {
  return text("{} of {}", node.op->name(), names_of(node.origins));
}

/// "Conv of 'a' and 2 more fall back to cpu (the reasons)"
std::string fallback_notice(std::string_view label, size_t count, std::string_view backend,
                            std::string_view reasons) {
  return text("{} {} back to {} ({})", label,
              count > 1 ? text("and {} more fall", count - 1) : "falls", backend, reasons);
}

/// Whether a built-in backend can run a composite, once that is decomposed as far as it needs.
bool runs_pieces(const Backend& backend, const Node& composite) {
  const auto accepts = [&](const Node& node) { return !backend.refusal(node); };
  const std::unique_ptr<Graph> pieces = lower(*passes::decomposition_of(composite), accepts);
  return std::ranges::all_of(pieces->nodes(), accepts);
}

std::string reasons_of(const NodePlacement& place) {
  std::string line;
  for (const std::string& reason : place.reasons) line += (line.empty() ? "" : "; ") + reason;
  return line;
}

/// The residents that are inputs of the graph, or results of nodes that run on `device`.
std::vector<Resident> computed_by(const Backend& device, std::span<const Resident> residents,
                                  const std::vector<NodePlacement>& places) {
  std::vector<Resident> kept(residents.begin(), residents.end());
  if (kept.empty()) return kept;
  std::set<const Node*> elsewhere;
  for (const NodePlacement& place : places) {
    if (place.backend != &device) elsewhere.insert(place.node);
  }
  std::erase_if(kept, [&](const Resident& it) { return elsewhere.contains(it.value.producer()); });
  return kept;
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

Placement::Placement(const SessionOptions& options, bool takes_software)
    : fast_math_(options.fast_math) {
  std::vector<std::string> names = split_names(options.backend);
  if (names.empty()) {
    fail(Error::Kind::invalid_argument, "no backend is named; give one, such as 'cpu'");
  }
  std::vector<std::string> absences = add_named(names, takes_software);
  if (backends_.empty() && !takes_software) absences = add_named(names, true);
  if (backends_.empty()) {
    std::string lines;
    for (const std::string& line : absences) lines += (lines.empty() ? "" : "\n  ") + line;
    unsupported("{}", lines);
  }
  for (const std::string& line : absences) notify_once(line, line);
  if (options.fallback) {
    add(make_backend("cpu"));
    add(make_backend("reference"));
  }

  const Precision asked = precision_named(options.precision);
  if (first().supports(asked) || (has_plugin() && asked == Precision::fp16)) precision_ = asked;

  for (const auto& backend : backends_) {
    if (fast_math_ || backend->can_keep_denormals()) continue;
    notices_->waiting.push_back(
        text("{} flushes denormal numbers to zero even without fast math; use the "
             "cpu backend if the model's data depends on them",
             backend->name()));
  }
}

std::vector<std::string> Placement::add_named(const std::vector<std::string>& names,
                                              bool takes_software) {
  const auto notify = [notices = notices_](const std::string& it) { notices->add_once(it, it); };
  std::vector<std::string> absences;
  for (const std::string& name : names) {
    try {
      add(make_backend(name, {takes_software, notify}));
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported) throw;
      absences.emplace_back(error.what());
    }
  }
  return absences;
}

OptimiseOptions Placement::optimise_options() const {
  const auto keeps_whole = [this](const Node& node) {
    return has_plugin() && node.as<ops::PluginLayer>() ? is_claimed(node) : !first().refusal(node);
  };
  OptimiseOptions options{.keeps_whole = keeps_whole,
                          .precision = precision_,
                          .may_reduce = [this](const Node& node) { return may_reduce(node); },
                          .fast_math = fast_math_,
                          .notices = model_notices};
  if (has_plugin()) options.is_claimed = [this](const Node& layer) { return is_claimed(layer); };
  return options;
}

bool Placement::is_claimed(const Node& layer) const {
  for (const auto& backend : std::span(backends_).first(plugins_end_)) {
    if (!is_plugin(*backend) && runs_pieces(*backend, layer)) return false;
    if (is_plugin(*backend) && !backend->refusal(layer)) return true;
  }
  return false;
}

std::string Placement::options_key() const {
  std::string key =
      text("{} {} {}", backends_.front()->name(), info_of(precision_).name, fast_math_);
  for (const std::string_view layer : float32_layers) key += text(" {}:{}", layer.size(), layer);
  return key;
}

void Placement::add(std::unique_ptr<Backend> backend) {
  if (named(backend->name()) == nullptr) append(std::move(backend));
}

void Placement::append(std::unique_ptr<Backend> backend) {
  if (is_plugin(*backend)) {
    plugins_end_ = backends_.size() + 1;
  } else if (backends_.empty() || is_plugin(first())) {
    first_ = backends_.size();
    keeps_residents_ = backend->is_device();
  }
  backends_.push_back(std::move(backend));
}

const Backend* Placement::named(std::string_view name) const {
  const auto found = std::ranges::find(backends_, name, &Backend::name);
  return found != backends_.end() ? found->get() : nullptr;
}

Placement Placement::for_tuning(const SessionOptions& options) {
  // The CPU is no alternative to a software GPU here, since it can't be tuned.
  Placement placement(options, true);
  std::unique_ptr<Backend>& first = placement.backends_.front();
  if (!first->is_device() || is_plugin(*first)) {
    fail(Error::Kind::invalid_argument,
         "only a GPU is tuned, and '{}' is none; choose vulkan or opencl", first->name());
  }
  first = make_tuning_backend(*first, options.log);
  placement.tuning_report_ = options.log;
  return placement;
}

bool Placement::may_reduce(const Node& node) const {
  const auto is_kept = [&](std::string_view layer) { return float32_layers.contains(layer); };
  if (std::ranges::any_of(node.origins, is_kept)) return false;
  if (has_plugin() && !node.as<ops::PluginLayer>() && !first().supports(precision_)) return false;
  return !passes::is_contraction(node) || first().gains_from(precision_, node);
}

NodePlacement Placement::choose(const Node& node, bool needs_denormals) const {
  NodePlacement place{&node};
  for (const auto& backend : backends_) {
    auto refusal = backend->refusal(node);
    if (refusal && node.as<ops::PluginLayer>() && !is_plugin(*backend)) {
      refusal = "it can't run all of this layer";
    }
    if (!refusal && needs_denormals && !backend->can_keep_denormals()) {
      refusal = "it would flush a denormal constant to zero";
    }
    if (!refusal && backend->is_device() && backend.get() != &first() && is_update_in_place(node)) {
      refusal = "only the first backend keeps states";
    }
    if (!refusal && !failures_.empty()) {
      const auto failure = failures_.find({backend.get(), identity_of(node)});
      if (failure != failures_.end()) refusal = failure->second;
    }
    if (!refusal) {
      place.backend = backend.get();
      break;
    }
    place.reasons.push_back(text("{}: {}", backend->name(), *refusal));
  }
  return place;
}

std::vector<NodePlacement> Placement::place(const CompileContext& context) const {
  return place(context, DenormalUsers(context.uses, context.weights));
}

std::vector<NodePlacement> Placement::place(const CompileContext& context,
                                            const DenormalUsers& users) const {
  std::vector<NodePlacement> places;
  std::set<std::string> listed;
  std::string refused;
  for (const Node* node : context.uses.live_nodes()) {
    if (node->op->is_view()) continue;
    const NodePlacement& place = places.emplace_back(choose(*node, users.nodes.contains(node)));
    if (place.backend != nullptr) continue;
    const std::string line = text("\n  {} ({})", label_of(*node), reasons_of(place));
    if (listed.insert(line).second) refused += line;
  }
  if (!refused.empty()) {
    unsupported("the chosen backends can't run these nodes; allow fallback or add a backend:{}",
                refused);
  }
  gather_partitions(places, named("cpu"), context.residents);
  return places;
}

void Placement::report_fallbacks(const std::vector<NodePlacement>& places) {
  std::vector<std::pair<const NodePlacement*, size_t>> groups;
  for (const NodePlacement& place : places) {
    if (place.reasons.empty() || !notices_->topics.insert(label_of(*place.node)).second) continue;
    // A plug-in may leave hundreds of layers, so those that it leaves for one reason share a
    // notice.
    const auto alike = std::ranges::find_if(groups, [&](const auto& group) {
      return has_plugin() && group.first->reasons == place.reasons;
    });
    if (alike != groups.end()) {
      ++alike->second;
    } else {
      groups.emplace_back(&place, 1);
    }
  }
  for (const auto& [place, count] : groups) {
    notices_->waiting.push_back(
        fallback_notice(label_of(*place->node), count, place->backend->name(), reasons_of(*place)));
  }
}

void Placement::report_expanded_weights(const std::vector<NodePlacement>& places) {
  // Expanding fewer costs too little memory to mention.
  constexpr int64_t least_reported = 64 << 10;
  const std::string topic = "expanded weights";
  if (notices_->topics.contains(topic)) return;
  const NodePlacement* first = nullptr;
  int64_t layers = 0;
  size_t bytes = 0;
  for (const NodePlacement& place : places) {
    for (const Value& input : place.node->inputs) {
      const CompactTensor* form = compact_form_of(input);
      if (form == nullptr || !form->is_quantised() || input.size() < least_reported ||
          place.backend->keeps_compact(*place.node, fast_math_)) {
        continue;
      }
      if (layers++ == 0) first = &place;
      bytes += input.type().byte_size();
    }
  }
  if (first == nullptr) return;
  notify_once(topic,
              text("the quantised weights of {}{} are expanded to {:.1f} MB, since {} has no "
                   "kernel that reads them as they are stored",
                   label_of(*first->node), layers > 1 ? text(" and {} more", layers - 1) : "",
                   static_cast<double>(bytes) / 1e6, first->backend->name()));
}

void Placement::record_failure(const Backend& backend, const CompileFailure& failure) {
  const char* reason = failure.kind() == Error::Kind::limit ? "it ran out of memory"
                                                            : "the driver refused its kernel";
  const auto key_of = [&](const Node* node) { return std::pair(&backend, identity_of(*node)); };
  for (const Node* node : failure.nodes) failures_[key_of(node)] = reason;
  if (std::ranges::any_of(failure.nodes,
                          [&](const Node* it) { return choose(*it, false).backend == nullptr; })) {
    // The caller may free some memory and try again.
    for (const Node* node : failure.nodes) failures_.erase(key_of(node));
    throw Error(failure.kind(), failure.what());
  }
  // One notice stands for all the nodes.
  std::set<std::string> labels;
  for (const Node* node : failure.nodes) labels.insert(label_of(*node));
  notices_->topics.insert(labels.begin(), labels.end());
  const Node& first = *failure.nodes.front();
  const std::string notice = fallback_notice(label_of(first), labels.size(),
                                             choose(first, false).backend->name(), failure.what());
  if (tuning_report_) tuning_report_(notice);
  notify_once(notice, notice);
}

std::optional<std::vector<Step>> Placement::compile_partitions(
    const std::vector<NodePlacement>& places, CompileContext context) {
  const std::vector<Resident> residents = computed_by(first(), context.residents, places);
  std::vector<const Node*> nodes;
  for (const NodePlacement& place : places) nodes.push_back(place.node);
  std::vector<Step> steps;
  steps.reserve(nodes.size());
  bool is_handed_back = false;
  for (size_t begin = 0, end = 0; begin < nodes.size(); begin = end) {
    const Backend* backend = places[begin].backend;
    while (end < nodes.size() && places[end].backend == backend) ++end;
    context.residents = backend == &first() ? std::span(residents) : std::span<const Resident>();
    try {
      for (Step& step : backend->compile(std::span(nodes).subspan(begin, end - begin), context)) {
        step.backend = backend;
        steps.push_back(std::move(step));
      }
    } catch (const CompileFailure& failure) {
      if (!is_plugin(*backend)) {
        record_failure(*backend, failure);
        return std::nullopt;
      }
      // Going on finds the plug-in's other failures now, rather than one in each attempt.
      is_handed_back = true;
    }
  }
  if (is_handed_back) throw LayersHandedBack();
  return steps;
}

Placement::Compiled Placement::compile(CompileContext context, const DenormalUsers& users) {
  context.fast_math = fast_math_;
  std::vector<NodePlacement> places = place(context, users);
  std::optional<std::vector<Step>> steps;
  while (!(steps = compile_partitions(places, context))) {
    // The remembered steps were fused within partitions that are about to change.
    if (context.memo != nullptr) std::ranges::fill(context.memo->entries, std::nullopt);
    places = place(context, users);
  }
  report_fallbacks(places);
  report_expanded_weights(places);
  const bool keeps_denormals = !fast_math_ || !users.nodes.empty();
  return {std::move(*steps), keeps_denormals ? Denormals::keep : Denormals::flush};
}

}  // namespace falconet
