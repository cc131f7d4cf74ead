#pragma once

// Finding a plug-in's shared library, and checking what it exports.

#include <string>
#include <string_view>
#include <vector>

#include "falconet/plugin.h"

namespace falconet::plugin {

/// Loads the plug-in of that path or name. Returns null if it is a name that no library has. Throws
/// an Error if the library can't be loaded, or isn't a whole plug-in of this version.
const falconet_plugin* load(std::string_view path_or_name);

/// Says where `load` looked for a name.
std::string search_description(std::string_view name);

/// The names of the plug-ins in the folders of FALCONET_PLUGIN_PATH.
std::vector<std::string> installed_names();

}  // namespace falconet::plugin
