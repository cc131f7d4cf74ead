#include "ports.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "files/file.hpp"
#include "files/npz.hpp"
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

/// Splits INPUT=OUTPUT. Either name may itself contain '=', so this splits at the first '=' that
/// has an input's name before it.
std::pair<std::string, std::string> split_state_argument(const Model& model,
                                                         const std::string& tie) {
  const size_t first = tie.find('=');
  if (first == std::string::npos) fail("--state takes INPUT=OUTPUT, but got '", tie, "'");
  size_t separator = first;
  while (separator != std::string::npos && !is_input_name(model, tie.substr(0, separator))) {
    separator = tie.find('=', separator + 1);
  }
  if (separator == std::string::npos) separator = first;
  return {tie.substr(0, separator), tie.substr(separator + 1)};
}

/// Whether --shape may give this shape. It opens a TFLite model as resizable, so there any extent
/// may change.
bool allows(const Model& model, const Shape& declared, const Shape& shape) {
  if (is_tflite(model)) return declared.size() == shape.size();
  return std::ranges::equal(
      declared, shape, [](int64_t fixed, int64_t given) { return fixed < 0 || fixed == given; });
}

/// All that could be the name of an input on the command line. A name may contain '=', so the text
/// before each '=' is a candidate.
std::set<std::string> names_given(const Options& options) {
  std::set<std::string> names;
  for (const std::string& argument : options.shapes) {
    if (const size_t separator = argument.rfind('='); separator != std::string::npos) {
      names.insert(argument.substr(0, separator));
    }
  }
  for (const std::string& argument : options.inputs) {
    std::error_code ignored;
    // A pipe is skipped, because it can be read only once.
    if (std::filesystem::is_regular_file(argument, ignored)) {
      const std::string bytes = read_file(argument);
      if (!is_npz(bytes)) continue;
      for (const NamedTensor& array : parse_npz(bytes, argument)) names.insert(array.name);
    } else if (!std::filesystem::exists(argument, ignored)) {
      for (size_t separator = 0; separator < argument.size(); ++separator) {
        if (argument[separator] == '=') names.insert(argument.substr(0, separator));
      }
    }
  }
  return names;
}

std::vector<std::string> fed_inputs(const Model& model, const Options& options) {
  std::vector<std::string> fed;
  if (model.optional_inputs().empty()) return fed;
  const std::set<std::string> names = names_given(options);
  for (const TensorInfo& info : model.optional_inputs()) {
    if (names.contains(info.name)) fed.push_back(info.name);
  }
  return fed;
}

}  // namespace

bool InputPort::has_ranges() const { return std::ranges::any_of(extents, &ExtentRange::varies); }

InputPorts::InputPorts(Model model, const Options& options, Ranges ranges)
    : model_(std::move(model)) {
  for (const TensorInfo& info : model_.inputs()) ports_.push_back({info, ports_.size()});
  for (const std::string& tie : options.state) {
    const size_t tied = model_.input_index(split_state_argument(model_, tie).first);
    std::erase_if(ports_, [&](const InputPort& port) { return port.model_index == tied; });
  }
  for (const std::string& argument : options.shapes) apply_shape(argument, ranges);
}

void InputPorts::apply_shape(const std::string& argument, Ranges ranges) {
  const size_t separator = argument.rfind('=');
  const bool named = separator != std::string::npos;
  if (!named && size() != 1) {
    fail("--shape ", argument, " needs a name, as in NAME=", argument, ": the model takes ",
         listing());
  }
  InputPort& port = ports_[named ? index_of(argument.substr(0, separator)) : 0];
  if (port.shape_was_given) fail("--shape is given twice for input '", port.info.name, "'");
  port.extents = parse_extents(named ? argument.substr(separator + 1) : argument);
  if (ranges == Ranges::refused && port.has_ranges()) {
    fail("--shape ", argument, " has a range, which only `falconet bench` takes: give one shape");
  }
  Shape shape;
  for (const ExtentRange& range : port.extents) shape.push_back(range.varies() ? -1 : range.first);
  if (port.info.shape && !allows(model_, *port.info.shape, shape)) {
    fail("--shape gives ", describe(port.extents), " for input '", port.info.name,
         "', which needs ", describe(*port.info.shape),
         port.has_ranges() ? ": only a dimension shown as ? can take a range" : "");
  }
  port.info.shape = shape;
  port.shape_was_given = true;
}

bool InputPorts::has_ranges() const { return std::ranges::any_of(ports_, &InputPort::has_ranges); }

bool InputPorts::is_name(std::string_view name) const { return is_input_name(model_, name); }

size_t InputPorts::index_of(std::string_view name) const {
  const auto found = std::ranges::find(ports_, model_.input_index(name), &InputPort::model_index);
  if (found == ports_.end()) fail("input '", name, "' is fed by --state, so it can't be given too");
  return found - ports_.begin();
}

std::string InputPorts::listing() const {
  std::vector<std::string> names;
  for (const InputPort& port : ports_) names.push_back(concat("'", port.info.name, "'"));
  return counted(size(), "input") + (names.empty() ? "" : concat(" (", list_of(names), ")"));
}

bool is_tflite(const Model& model) {
  BorrowedFiles files = model.borrow_files();
  const std::span<const std::byte> file = files.contents[""];
  return file.size() >= 8 && std::memcmp(file.data() + 4, "TFL3", 4) == 0;
}

Model open_model(const Options& options, bool allow_unsupported) {
  ModelOptions settings{.signature = options.signature,
                        .limits = options.limits,
                        .resizable = !options.shapes.empty(),
                        .allow_unsupported = allow_unsupported,
                        .weight_cache = options.weight_cache};
  // Only the model can say which names are optional inputs, so it may have to be opened twice. The
  // first copy is freed before the second is read.
  std::optional<Model> model(std::in_place, options.model, settings);
  settings.fed_inputs = fed_inputs(*model, options);
  if (!settings.fed_inputs.empty()) model.emplace(options.model, settings);
  return model->with_outputs(options.tensors);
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
    if (!settings.state.insert(split_state_argument(model, tie)).second) {
      fail("--state ", tie, " ties an input that is tied already");
    }
  }
  return settings;
}

Session open_session(const Model& model, const Options& options) {
  return Session(model, session_options(model, options));
}

Shape smallest_shape(const InputPort& port) {
  if (!port.info.shape) {
    fail("input '", port.info.name, "' may have any rank: give its shape with --shape");
  }
  Shape shape = *port.info.shape;
  std::ranges::replace(shape, -1, 1);
  return shape;
}

bool has_open_dimensions(const InputPort& port) {
  return !port.info.shape || std::ranges::count(*port.info.shape, -1) > 0;
}

}  // namespace falconet::cli
