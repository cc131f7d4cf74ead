#include "ports.hpp"

#include <algorithm>
#include <charconv>

#include "message.hpp"

namespace falconet::cli {
namespace {

bool is_input_name(const Model& model, std::string_view name) {
  try {
    model.input_index(name);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Either name may hold '=' itself, so the cut is the one that leaves an input's name before it.
std::pair<std::string, std::string> split_tie(const Model& model, const std::string& tie) {
  const size_t first = tie.find('=');
  if (first == std::string::npos) fail("--state takes INPUT=OUTPUT, but got '", tie, "'");
  size_t cut = first;
  while (cut != std::string::npos && !is_input_name(model, tie.substr(0, cut))) {
    cut = tie.find('=', cut + 1);
  }
  if (cut == std::string::npos) cut = first;
  return {tie.substr(0, cut), tie.substr(cut + 1)};
}

Shape parse_shape(std::string_view extents) {
  Shape shape;
  for (size_t start = 0; !extents.empty() && start <= extents.size();) {
    const size_t end = std::min(extents.find_first_of("xX,", start), extents.size());
    int64_t extent = -1;
    const auto parsed = std::from_chars(extents.data() + start, extents.data() + end, extent);
    if (parsed.ptr != extents.data() + end || extent < 0) {
      fail("--shape takes whole numbers, as in NAME=1x3x224x224, but got '", extents, "'");
    }
    shape.push_back(extent);
    start = end + 1;
  }
  return shape;
}

/// A batch of 1 is left for the library to judge, since a TFLite model lets it be resized.
bool allows(Shape declared, const Shape& shape) {
  if (declared.size() > 1 && declared[0] == 1) declared[0] = -1;
  return std::ranges::equal(
      declared, shape, [](int64_t fixed, int64_t given) { return fixed < 0 || fixed == given; });
}

}  // namespace

Ports::Ports(Model model, const Options& options) : model_(std::move(model)) {
  for (const TensorInfo& info : model_.inputs()) ports_.push_back({info, ports_.size()});
  for (const std::string& tie : options.state) {
    const size_t tied = model_.input_index(split_tie(model_, tie).first);
    std::erase_if(ports_, [&](const Port& port) { return port.model_index == tied; });
  }
  for (const std::string& argument : options.shapes) apply_shape(argument);
}

void Ports::apply_shape(const std::string& argument) {
  const size_t cut = argument.rfind('=');
  const bool named = cut != std::string::npos;
  if (!named && size() != 1) {
    fail("--shape ", argument, " needs a name, as in NAME=", argument, ": the model takes ",
         listing());
  }
  Port& port = ports_[named ? index_of(argument.substr(0, cut)) : 0];
  if (port.shape_was_given) fail("--shape is given twice for input '", port.info.name, "'");
  const Shape shape = parse_shape(named ? argument.substr(cut + 1) : argument);
  if (port.info.shape && !allows(*port.info.shape, shape)) {
    fail("--shape gives ", describe(shape), " for input '", port.info.name, "', which needs ",
         describe(*port.info.shape));
  }
  port.info.shape = shape;
  port.shape_was_given = true;
}

bool Ports::is_name(std::string_view name) const { return is_input_name(model_, name); }

size_t Ports::index_of(std::string_view name) const {
  const auto found = std::ranges::find(ports_, model_.input_index(name), &Port::model_index);
  if (found == ports_.end()) fail("input '", name, "' is fed by --state, so it can't be given too");
  return found - ports_.begin();
}

std::string Ports::listing() const {
  std::string names;
  for (const Port& port : ports_)
    names += concat(names.empty() ? " ('" : ", '", port.info.name, "'");
  return concat(counted(size(), "input"), names, names.empty() ? "" : ")");
}

Model open_model(const Options& options) {
  return Model(options.model, {.signature = options.signature, .limits = options.limits})
      .with_outputs(options.tensors);
}

SessionOptions session_options(const Model& model, const Options& options) {
  SessionOptions settings{.backend = options.backend,
                          .fallback = !options.no_fallback,
                          .threads = options.threads,
                          .log = notice,
                          .precision = options.precision,
                          .keep_fp32 = options.keep_fp32,
                          .timeout = options.timeout,
                          .fast_math = !options.no_fast_math};
  for (const std::string& tie : options.state) {
    if (!settings.state.insert(split_tie(model, tie)).second) {
      fail("--state ", tie, " ties an input that is tied already");
    }
  }
  return settings;
}

Session open_session(const Model& model, const Options& options) {
  return Session(model, session_options(model, options));
}

Shape smallest_shape(const Port& port) {
  if (!port.info.shape) {
    fail("input '", port.info.name, "' may have any rank: give its shape with --shape");
  }
  Shape shape = *port.info.shape;
  std::ranges::replace(shape, -1, 1);
  return shape;
}

bool has_open_dimensions(const Port& port) {
  return !port.info.shape || std::ranges::count(*port.info.shape, -1) > 0;
}

}  // namespace falconet::cli
