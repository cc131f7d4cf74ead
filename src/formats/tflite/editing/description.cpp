#include "formats/tflite/editing/description.hpp"

#include <cmath>

#include "base/error.hpp"
#include "formats/tflite/metadata_schema.hpp"
#include "platform/parse_real.hpp"

namespace falconet::tflite {
namespace {

/// The whole of metadata_schema.fbs, at version 1.5.
FlatLayout description_layout() {
  using L = FlatLayout;
  const auto strings = [](int field) { return L::Reference{field, L::Kind::strings}; };
  const L file{5, {L::string(0), L::string(1), L::string(3), L::string(4)}};
  const L two_scalars{2};
  const L two_lists{2, {L::list(0, 4), L::list(1, 4)}};
  // Features, an image, bounding boxes and audio.
  const std::vector<L> properties{
      {0}, {2, {L::table(1, two_scalars)}}, {3, {L::list(0, 4)}}, two_scalars};
  const L content{3, {L::one_of(1, properties), L::table(2, two_scalars)}};
  // Normalisation, calibration, thresholding, and the BERT, SentencePiece and regex tokenisers.
  const std::vector<L> processes{two_lists,
                                 two_scalars,
                                 {1},
                                 {1, {L::tables(0, file)}},
                                 {2, {L::tables(0, file), L::tables(1, file)}},
                                 {2, {L::string(0), L::tables(1, file)}}};
  const L unit{2, {L::one_of(1, processes)}};
  const L tensor{7,
                 {L::string(0), L::string(1), strings(2), L::table(3, content), L::tables(4, unit),
                  L::table(5, two_lists), L::tables(6, file)}};
  const L group{2, {L::string(0), strings(1)}};
  const L custom{2, {L::string(0), L::list(1, 1)}};
  const L subgraph{10,
                   {L::string(0), L::string(1), L::tables(2, tensor), L::tables(3, tensor),
                    L::tables(4, file), L::tables(5, unit), L::tables(6, unit), L::tables(7, group),
                    L::tables(8, group), L::tables(9, custom)}};
  return {8,
          {L::string(0), L::string(1), L::string(2), L::tables(3, subgraph), L::string(4),
           L::string(5), L::tables(6, file), L::string(7)}};
}

MetadataEntry* find_description(EditableModel& model) {
  const auto found = std::ranges::find(model.metadata, description_entry, &MetadataEntry::name);
  return found == model.metadata.end() ? nullptr : &*found;
}

/// Empty if the model has no description that can be read.
FlatObject read_description(EditableModel& model) {
  const MetadataEntry* entry = find_description(model);
  if (entry == nullptr) return {};
  try {
    // A copy, since FlatBuffers wants an alignment that the buffer needn't have.
    FlatFile flat(Bytes::copy_of(entry->data.data(), entry->data.size()), "TFLite");
    return FlatObject::copy_of(Table::root(flat), description_layout());
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid_model) throw;
    return {};
  }
}

void write_description(EditableModel& model, FlatObject& about) {
  if (!about.has(about_model::parser_version))
    about.set_string(about_model::parser_version, "1.0.0");
  if (find_description(model) == nullptr)
    model.metadata.push_back({std::string(description_entry)});
  find_description(model)->data = about.serialise("M001");
}

/// The description of a subgraph, with an entry for each of its inputs and outputs.
FlatObject& about_whole_subgraph(FlatObject& about, const EditableModel& model, int index) {
  std::vector<FlatObject>& described = about.tables(about_model::subgraphs);
  if (std::ssize(described) <= index) described.resize(index + 1);
  const EditableSubgraph& subgraph = model.subgraphs[index];
  const auto complete = [&](int list, const std::vector<int>& ports) {
    std::vector<FlatObject>& tensors = described[index].tables(list);
    for (size_t i = tensors.size(); i < ports.size(); ++i)
      tensors.emplace_back().set_string(about_tensor::name, subgraph.tensors[ports[i]].name);
  };
  complete(about_subgraph::inputs, subgraph.inputs);
  complete(about_subgraph::outputs, subgraph.outputs);
  return described[index];
}

/// Says what a tensor holds, unless that is known. TensorFlow Lite's Task library insists on it.
FlatObject* add_content(FlatObject& tensor, int kind) {
  if (tensor.has(about_tensor::content)) return nullptr;
  FlatObject& content = tensor.table(about_tensor::content);
  content.set(about_content::kind, static_cast<uint8_t>(kind));
  return &content.table(about_content::properties);
}

/// The first of `tensors` whose `list` has an item that `is_wanted`, or null.
template <class Predicate>
FlatObject* first_with(std::vector<FlatObject>& tensors, int list, const Predicate& is_wanted) {
  for (FlatObject& tensor : tensors) {
    if (tensor.has(list) && std::ranges::any_of(tensor.tables(list), is_wanted)) return &tensor;
  }
  return nullptr;
}

/// Removes the files that `is_stale` chooses from a tensor's description and from the archive.
template <class Predicate>
void remove_files(EditableModel& model, FlatObject& tensor, const Predicate& is_stale) {
  std::vector<FlatObject>& files = tensor.tables(about_tensor::files);
  for (const FlatObject& file : files) {
    if (!is_stale(file)) continue;
    const std::string name = file.string(packed_file::name);
    std::erase_if(model.files, [&](const PackedFile& it) { return it.name == name; });
  }
  std::erase_if(files, is_stale);
}

bool is_label_file(const FlatObject& file) {
  const int kind = file.scalar<uint8_t>(packed_file::kind);
  return kind == axis_labels_file || kind == value_labels_file;
}

/// New labels replace those in every language.
void set_labels(EditableModel& model, FlatObject& subgraph, std::string labels) {
  std::vector<FlatObject>& outputs = subgraph.tables(about_subgraph::outputs);
  require(!outputs.empty(), "the model has no output that labels could belong to");
  FlatObject* labelled = first_with(outputs, about_tensor::files, is_label_file);
  FlatObject& output = labelled != nullptr ? *labelled : outputs[0];
  std::string name = "labels.txt";
  uint8_t kind = axis_labels_file;
  if (labelled != nullptr) {
    const auto old = std::ranges::find_if(output.tables(about_tensor::files), is_label_file);
    name = old->string(packed_file::name);
    kind = old->scalar<uint8_t>(packed_file::kind);
  }
  remove_files(model, output, is_label_file);
  if (labels.empty()) return;
  while (std::ranges::count(model.files, name, &PackedFile::name) > 0) name = "new_" + name;
  if (!labels.ends_with('\n')) labels += '\n';
  model.files.push_back(PackedFile::stored(name, labels));
  output.tables(about_tensor::files)
      .emplace_back()
      .set_string(packed_file::name, name)
      .set(packed_file::kind, kind);
  add_content(output, feature_content);
}

std::vector<float> parse_floats(std::string_view key, std::string_view list) {
  std::vector<float> numbers;
  for (size_t at = 0; (at = list.find_first_not_of(", ", at)) != std::string_view::npos;) {
    const auto [end, error] =
        platform::parse_real(&list[at], list.data() + list.size(), numbers.emplace_back());
    if (error != std::errc() || !std::isfinite(numbers.back())) {
      fail(Error::Kind::invalid_argument,
           "the metadata '{}' is '{}', but must be numbers with commas between them", key, list);
    }
    at = end - list.data();
  }
  return numbers;
}

bool is_normalisation(const FlatObject& unit) {
  return unit.scalar<uint8_t>(process_unit::kind) == normalisation_unit;
}

/// Gives a normalisation to the first input that is shaped as a picture, or else to the first.
FlatObject& add_normalisation(std::vector<FlatObject>& inputs, const EditableSubgraph& graph) {
  require(!inputs.empty(), "the model has no input that a mean and std could belong to");
  size_t chosen = 0;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Shape& shape = graph.tensors[graph.inputs[i]].shape;
    if (shape.size() != 4 || (shape[3] != 1 && shape[3] != 3)) continue;
    chosen = i;
    if (FlatObject* image = add_content(inputs[i], image_content))
      image->set<uint8_t>(about_image::colour_space, shape[3] == 3 ? rgb_colours : grey_colours);
    break;
  }
  inputs[chosen]
      .tables(about_tensor::process_units)
      .emplace_back()
      .set<uint8_t>(process_unit::kind, normalisation_unit);
  return inputs[chosen];
}

/// An entry that is null stays as it is.
void set_normalisation(FlatObject& subgraph, const EditableSubgraph& graph, const std::string* mean,
                       const std::string* deviation) {
  std::vector<FlatObject>& inputs = subgraph.tables(about_subgraph::inputs);
  FlatObject* input = first_with(inputs, about_tensor::process_units, is_normalisation);
  if (input == nullptr) input = &add_normalisation(inputs, graph);
  std::vector<FlatObject>& units = input->tables(about_tensor::process_units);
  const auto unit = std::ranges::find_if(units, is_normalisation);
  FlatObject& options = unit->table(process_unit::options);
  std::vector<float> means =
      mean != nullptr ? parse_floats("mean", *mean) : options.list<float>(normalisation::mean);
  std::vector<float> deviations = deviation != nullptr
                                      ? parse_floats("std", *deviation)
                                      : options.list<float>(normalisation::deviation);
  // Readers expect both lists, at one length.
  const size_t count = std::max(means.size(), deviations.size());
  if (means.size() <= 1) means.resize(count, means.empty() ? 0 : float{means[0]});
  if (deviations.size() <= 1)
    deviations.resize(count, deviations.empty() ? 1 : float{deviations[0]});
  options.set_list(normalisation::mean, means).set_list(normalisation::deviation, deviations);
  if (count == 0) units.erase(unit);
}

}  // namespace

void set_metadata(EditableModel& model, int subgraph, const Metadata& entries) {
  if (entries.empty()) return;
  FlatObject about = read_description(model);
  FlatObject& described = about_whole_subgraph(about, model, subgraph);
  for (const auto& [key, value] : entries) {
    const auto field = std::ranges::find(text_fields, key, &std::pair<const char*, int>::first);
    if (field != text_fields.end()) {
      about.set_string(field->second, value);
    } else if (key == "labels") {
      set_labels(model, described, value);
    } else if (key != "mean" && key != "std") {
      fail(Error::Kind::invalid_argument,
           "a .tflite file has no place for the metadata '{}'. It takes labels, mean, std, name, "
           "description, version, author and license",
           key);
    }
  }
  const auto given = [&](const char* key) {
    return entries.contains(key) ? &entries.at(key) : nullptr;
  };
  if (given("mean") != nullptr || given("std") != nullptr)
    set_normalisation(described, model.subgraphs[subgraph], given("mean"), given("std"));
  write_description(model, about);
}

void forget_outputs(EditableModel& model, int subgraph, size_t replaced,
                    const std::vector<bool>& kept) {
  FlatObject about = read_description(model);
  if (std::ssize(about.tables(about_model::subgraphs)) <= subgraph) return;
  FlatObject& described = about_whole_subgraph(about, model, subgraph);
  std::vector<FlatObject>& outputs = described.tables(about_subgraph::outputs);
  std::vector<FlatObject> rest;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (i == replaced || !kept[i])
      remove_files(model, outputs[i], [](const FlatObject& /*file*/) { return true; });
    if (i == replaced) {
      FlatObject& fresh = rest.emplace_back();
      fresh.set_string(about_tensor::name, outputs[i].string(about_tensor::name));
      add_content(fresh, feature_content);
    } else if (kept[i]) {
      rest.push_back(std::move(outputs[i]));
    }
  }
  if (rest.size() < outputs.size()) described.erase(about_subgraph::output_groups);
  outputs = std::move(rest);
  write_description(model, about);
}

}  // namespace falconet::tflite
