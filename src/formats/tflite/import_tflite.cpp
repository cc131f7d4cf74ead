// The TFLite importer's entry point. It imports the default signature at once and the others on
// demand, and describes their inputs and outputs, while reader.cpp converts the subgraphs.

#include <mutex>
#include <utility>

#include "formats/custom_operators.hpp"
#include "formats/import.hpp"
#include "formats/reading.hpp"
#include "formats/tflite/reader.hpp"
#include "formats/tflite/schema.hpp"

namespace falconet {
namespace tflite {
namespace {

template <class Names>
std::string joined(const Names& names, std::string_view separator) {
  std::string line;
  for (const std::string& name : names) line += text("{}{}", line.empty() ? "" : separator, name);
  return line;
}

/// Returns the signature named `wanted`. If that is empty, it returns the first subgraph's
/// signature, which may be absent.
Table choose_signature(const std::vector<Table>& signatures, const std::vector<std::string>& names,
                       const std::string& wanted) {
  for (size_t i = 0; i < signatures.size(); ++i) {
    const bool is_first = signatures[i].integer(field::signature::subgraph) == 0;
    if (wanted.empty() ? is_first : names[i] == wanted) return signatures[i];
  }
  if (wanted.empty()) return {};
  fail(Error::Kind::invalid_argument, "the model has no signature '{}'. It has {}", wanted,
       names.empty() ? "none" : joined(names, ", "));
}

/// Describes the inputs or the outputs. Each takes its name from the signature, or else from its
/// tensor. `is_only_described` is set for a model that can be inspected but not run. There, a
/// tensor of an unsupported type is reported as uint8 of unknown shape, under a name such as "words
/// (string)".
std::vector<Port> read_ports(Tensors& tensors, const Shape& indices,
                             const std::vector<Table>& signature_names, bool is_input,
                             bool is_only_described) {
  std::multimap<int64_t, std::string> names;
  for (const Table& entry : signature_names) {
    names.emplace(entry.integer(field::tensor_map::tensor), entry.string(field::tensor_map::name));
  }
  std::vector<Port> ports;
  for (const int64_t index : indices) {
    const bool lacks_type = is_only_described && !tensors.is_supported(index);
    Port port{lacks_type ? TensorInfo{tensors.name(index), DType::uint8}
                         : tensors.info(index, is_input)};
    if (const auto found = names.lower_bound(index); names.contains(index)) {
      port.alias = std::exchange(port.info.name, found->second);
      names.erase(found);
    }
    if (lacks_type) port.info.name += text(" ({})", tensors.type_name(index));
    ports.push_back(std::move(port));
  }
  make_names_distinct(ports, is_input ? "input" : "output");
  return ports;
}

[[noreturn]] void refuse_lacking(const std::set<std::string>& lacking) {
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(lacking, [&](const auto& name) { return name.starts_with(start); });
  };
  std::string remedy = "Convert the model without them";
  if (std::ranges::any_of(lacking, [](const auto& name) { return name.ends_with("(custom)"); })) {
    remedy += text(" or, for those marked as custom, {}", custom_operator_remedy);
  }
  if (has("Flex")) remedy = "Flex operators need TensorFlow: convert with TFLITE_BUILTINS alone";
  if (has("edgetpu")) remedy = "It is compiled for an Edge TPU: use the file from before that step";
  unsupported("the model has operators that Falconet doesn't support: {}. {}",
              joined(lacking, "; "), remedy);
}

/// Replaces the main region of a model with unsupported operators. Running it throws the error that
/// lists them.
SharedRegion refusing_region(const Region& main, const std::set<std::string>& lacking) {
  Region region;
  while (region.inputs.size() < main.inputs.size()) region.inputs.push_back(add_slot(region));
  while (region.outputs.size() < main.outputs.size()) region.outputs.push_back(add_slot(region));
  const auto refuse = [lacking](const Operands& /*operands*/) -> Values {
    refuse_lacking(lacking);
  };
  region.operators.push_back({"main", "subgraph", region.inputs, region.outputs, refuse});
  return std::make_shared<const Region>(std::move(region));
}

/// Reads the signature that `options` names. The result lacks its states and initialiser.
ImportedModel read_signature(const Bytes& file, const ModelOptions& options,
                             SharedTensors& shared) {
  FlatFile flat(file, "TFLite");
  const Table model = Table::root(flat);
  constexpr uint32_t schema_version = 3;
  const auto version = model.scalar<uint32_t>(field::model::version);
  if (version < schema_version) {
    unsupported("the TFLite file has schema version {}, but only version {} is supported", version,
                schema_version);
  }
  ModelReader reader(model, shared, options.allow_unsupported);
  if (version > schema_version) {
    reader.notices.add(
        text("the TFLite file has schema version {}, but is read as version {}, the "
             "newest that Falconet knows, so its results may be wrong",
             version, schema_version));
  }
  reader.notices.check_fields("the model", model, field::model::count);
  ImportedModel& source = reader.source;
  source.format = "tflite";
  // Converters write 1 for the batch, often without marking it as open, and LiteRT resizes it.
  source.resizable_batch = true;
  source.resizable = options.resizable;
  const std::vector<Table> signatures = model.tables(field::model::signatures);
  for (const Table& signature : signatures) {
    source.signatures.push_back(signature.string(field::signature::key));
  }
  const Table signature = choose_signature(signatures, source.signatures, options.signature);
  source.signature = signature.string(field::signature::key);
  const int main = signature.integer(field::signature::subgraph);
  source.main = reader.region(main);
  const bool is_only_described = options.allow_unsupported && !reader.lacking_kinds.empty();
  if (is_only_described) {
    source.main = refusing_region(*source.main, reader.lacking);
    source.unsupported.assign(reader.lacking_kinds.begin(), reader.lacking_kinds.end());
  } else if (!reader.lacking.empty()) {
    refuse_lacking(reader.lacking);
  }

  const Table& subgraph = reader.subgraph(main);
  source.inputs = read_ports(reader.tensors(main), subgraph.integers(field::subgraph::inputs),
                             signature.tables(field::signature::inputs), true, is_only_described);
  source.outputs =
      read_ports(reader.tensors(main), subgraph.integers(field::subgraph::outputs),
                 signature.tables(field::signature::outputs), false, is_only_described);
  source.parameters = reader.parameters();
  source.notices = reader.notices.lines();
  return std::move(source);
}

/// The signatures of one file. Only the default is read when the file is opened, since a language
/// model may have a dozen, each with thousands of operators.
class Signatures : public std::enable_shared_from_this<Signatures> {
 public:
  Signatures(Bytes file, bool resizable) : file_(std::move(file)), resizable_(resizable) {}

  /// Call this first, and once.
  ImportedModel import_default(const ModelOptions& options) {
    ImportedModel source = read_signature(file_, options, shared_);
    const auto is_other = [&](const std::string& name) { return name != source.signature; };
    if (std::ranges::any_of(source.signatures, is_other)) {
      FlatFile flat(file_, "TFLite");
      ModelReader(Table::root(flat), shared_, false).number_all_variables();
    }
    shared_.variables.close();
    return completed(std::move(source));
  }

  ImportedModel import(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    if (!imported_.contains(name)) {
      imported_[name] =
          read_signature(file_, {.signature = name, .resizable = resizable_}, shared_);
    }
    return completed(imported_[name]);
  }

 private:
  ImportedModel completed(ImportedModel source) {
    source.states = shared_.variables.states();
    source.initialiser = shared_.variables.initialiser();
    source.import_signature = std::bind_front(&Signatures::import, shared_from_this());
    return source;
  }

  Bytes file_;
  bool resizable_;
  std::mutex mutex_;
  SharedTensors shared_;
  std::map<std::string, ImportedModel> imported_;
};

}  // namespace
}  // namespace tflite

ImportedModel import_tflite(const Bytes& file, const ModelOptions& options) {
  return std::make_shared<tflite::Signatures>(file, options.resizable)->import_default(options);
}

}  // namespace falconet
