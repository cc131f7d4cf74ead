#pragma once

#include <map>
#include <string>

#include "falconet/model.hpp"

namespace falconet {

/// One model that runs `first` and then `second`. It is planned as a whole, so layouts are chosen
/// and operators are fused across the seam, and a tensor that crosses it stays on its device. It
/// shares the weights of both.
///
/// Each key of `links` names an input of `second`, and its value the output of `first` that feeds
/// it. Without any, the two must have equally many, which are linked in order. A linked pair must
/// have one type, unless either is quantised, in which case the values are converted.
///
/// The result's inputs are those of `first`, and then the unlinked ones of `second`. Its outputs
/// are those of `second`, and then the unlinked ones of `first`. Its metadata is that of `second`,
/// but with the "mean" and "std" of `first`. It has no files and no signatures.
///
/// Throws Error if a link doesn't fit, if two of the result's inputs or outputs would have one
/// name, or if both models have variables.
FALCONET_API Model join(const Model& first, const Model& second,
                        const std::map<std::string, std::string>& links = {});

}  // namespace falconet
