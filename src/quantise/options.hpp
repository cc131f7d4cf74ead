#pragma once

// Checks the user's options, and resolves the names in them.

#include "falconet/quantiser.hpp"
#include "quantise/selection.hpp"
#include "quantise/statistics.hpp"

namespace falconet::quantiser {

/// Throws if the options contradict each other, or need data that is missing.
Target target_of(const QuantiserOptions& options, const ExampleData& data);

/// The methods that `QuantiserOptions::ranges` asks to try.
std::vector<RangeMethod> range_methods_of(const QuantiserOptions& options);
std::string_view name_of_method(RangeMethod method);

/// For each layer, whether a pattern of `keep_float` names it. Throws if a pattern names none.
Flags layers_matching(const Network& network, const std::vector<std::string>& patterns);

}  // namespace falconet::quantiser
