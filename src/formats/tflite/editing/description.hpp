#pragma once

// Changes TFLITE_METADATA, which describes a model's inputs and outputs, and the files that it
// names.

#include "formats/metadata.hpp"
#include "formats/tflite/editable_model.hpp"

namespace falconet::tflite {

/// Sets entries as `Model::save` takes them, and keeps all else. A model without a description, or
/// with a damaged one, gets a new one. Throws Error for a key that TFLite has no place for.
void set_metadata(EditableModel& model, int subgraph, const Metadata& entries);

/// Forgets the labels, calibration and all else that is said of the output `replaced`, and removes
/// the descriptions of the outputs that aren't `kept`. Both count the outputs before that removal.
void forget_outputs(EditableModel& model, int subgraph, size_t replaced,
                    const std::vector<bool>& kept);

}  // namespace falconet::tflite
