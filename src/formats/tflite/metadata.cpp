// What a TFLite file says about its use. Most of that is in TFLITE_METADATA, a FlatBuffer of its
// own inside one of the model's buffers.

#include "formats/metadata.hpp"

#include "base/error.hpp"
#include "formats/flatbuffer.hpp"
#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/metadata_schema.hpp"
#include "formats/tflite/schema.hpp"

namespace falconet {
namespace tflite {
namespace {

/// Sets a key, unless the value is empty or the key has one already.
void offer(Metadata& metadata, const char* key, std::string value) {
  if (!value.empty()) metadata.emplace(key, std::move(value));
}

std::string with_commas(const std::vector<float>& numbers) {
  std::string list;
  for (const float number : numbers) list += text("{}{}", list.empty() ? "" : ",", number);
  return list;
}

Table first_of(const std::vector<Table>& tables) { return tables.empty() ? Table() : tables[0]; }

Table first_normalisation(const Table& subgraph) {
  for (const Table& input : subgraph.tables(about_subgraph::inputs)) {
    for (const Table& unit : input.tables(about_tensor::process_units)) {
      if (unit.code(process_unit::kind) == normalisation_unit) {
        return unit.table(process_unit::options);
      }
    }
  }
  return {};
}

void add_description(const Bytes& buffer, size_t wanted_subgraph, Metadata& metadata) {
  // A copy, since FlatBuffers wants an alignment that the buffer needn't have.
  FlatFile flat(Bytes::copy_of(buffer.data(), buffer.size()), "TFLite");
  const Table about = Table::root(flat);
  for (const auto& [key, number] : text_fields) offer(metadata, key, about.string(number));

  const std::vector<Table> described = about.tables(about_model::subgraphs);
  const Table subgraph =
      wanted_subgraph < described.size() ? described[wanted_subgraph] : first_of(described);
  const Table scaling = first_normalisation(subgraph);
  offer(metadata, "mean", with_commas(scaling.list<float>(normalisation::mean)));
  offer(metadata, "std", with_commas(scaling.list<float>(normalisation::deviation)));
  for (const Table& output : subgraph.tables(about_subgraph::outputs)) {
    for (const Table& file : output.tables(about_tensor::files)) {
      const int kind = file.code(packed_file::kind);
      if (kind == axis_labels_file || kind == value_labels_file) {
        offer(metadata, "labels_file", file.string(packed_file::name));
      }
    }
  }
}

/// Records an SSD detector's number of classes. Its outputs don't show that number, which is needed
/// to tell whether a label file suits it.
void add_detection_classes(const Table& model, Metadata& metadata) {
  const std::vector<Table> codes = model.tables(field::model::operator_codes);
  const Table subgraph = first_of(model.tables(field::model::subgraphs));
  for (const Table& op : subgraph.tables(field::subgraph::operators)) {
    const auto code = op.scalar<uint32_t>(field::op::code);
    if (code < codes.size() &&
        codes[code].string(field::code::custom) == "TFLite_Detection_PostProcess") {
      const NamedOptions options(
          op.large_bytes(field::op::custom_options, field::op::custom_options_offset));
      return offer(metadata, "detection_classes", text("{}", options.integer("num_classes")));
    }
  }
}

size_t subgraph_of_signature(const Table& model, std::string_view key) {
  for (const Table& signature : model.tables(field::model::signatures)) {
    if (!key.empty() && signature.string(field::signature::key) == key) {
      return signature.scalar<uint32_t>(field::signature::subgraph);
    }
  }
  return 0;
}

Metadata read_metadata(const Table& model, std::string_view signature) {
  Metadata metadata;
  add_detection_classes(model, metadata);
  for (const Table& entry : model.tables(field::model::metadata)) {
    if (entry.string(field::metadata::name) != description_entry) continue;
    const std::vector<Table> buffers = model.tables(field::model::buffers);
    const auto index = entry.scalar<uint32_t>(field::metadata::buffer);
    require(index < buffers.size(), "it is said to be in buffer {} of {}", index, buffers.size());
    add_description(buffers[index].large_bytes(field::buffer::data, field::buffer::offset),
                    subgraph_of_signature(model, signature), metadata);
    break;
  }
  return metadata;
}

}  // namespace
}  // namespace tflite

Metadata tflite_metadata(const Bytes& file, std::string_view signature) {
  FlatFile flat(file, "TFLite");
  return tflite::read_metadata(Table::root(flat), signature);
}

}  // namespace falconet
