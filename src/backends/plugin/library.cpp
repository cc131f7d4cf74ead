#include "backends/plugin/library.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "backends/devices.hpp"
#include "platform/paths.hpp"
#include "platform/process.hpp"
#include "platform/shared_library.hpp"

namespace falconet::plugin {
namespace {

namespace fs = std::filesystem;

/// The library of the plug-in "npu" is libfalconet_backend_npu.so, or falconet_backend_npu.dll.
constexpr std::string_view library_prefix = "falconet_backend_";
constexpr const char* path_variable = "FALCONET_PLUGIN_PATH";

bool is_valid_name(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos;
}

std::string file_name_for(std::string_view name) {
  return platform::SharedLibrary::file_name_of(text("{}{}", library_prefix, name));
}

const falconet_plugin& checked_plugin(const platform::SharedLibrary& library) {
  const std::string& file = library.file_name();
  if (!library.is_loaded()) {
    // A missing driver makes the backend unavailable, as it does a GPU's. A bad file is an error.
    fail(library.is_missing() ? Error::Kind::io : Error::Kind::unsupported,
         "the plug-in {} can't be loaded: {}", file, library.error());
  }
  const auto refuse_unless = [&](bool holds, const std::string& fault) {
    if (!holds) fail(Error::Kind::invalid_argument, "the plug-in {} {}", file, fault);
  };
  const auto entry =
      reinterpret_cast<decltype(&falconet_plugin_entry)>(library.symbol("falconet_plugin_entry"));
  refuse_unless(entry != nullptr, "doesn't export falconet_plugin_entry; see falconet/plugin.h");
  const falconet_plugin* plugin = entry(FALCONET_PLUGIN_VERSION);
  refuse_unless(plugin != nullptr && plugin->version == FALCONET_PLUGIN_VERSION,
                text("is for {} of the interface, but this Falconet has version {}; rebuild it "
                     "with this release's falconet/plugin.h",
                     plugin != nullptr ? text("version {}", plugin->version) : "another version",
                     FALCONET_PLUGIN_VERSION));
  refuse_unless(plugin->name != nullptr && is_valid_name(plugin->name),
                "needs a `name` of lower-case letters, digits, '_' and '-'");
  refuse_unless(!is_built_in_name(plugin->name),
                text("calls itself '{}', which is a built-in backend's name", plugin->name));
  const std::pair<const char*, bool> functions[] = {
      {"create", plugin->create != nullptr},
      {"destroy", plugin->destroy != nullptr},
      {"supports", plugin->supports != nullptr},
      {"compile", plugin->compile != nullptr},
      {"describe_output", plugin->describe_output != nullptr},
      {"run", plugin->run != nullptr},
      {"destroy_program", plugin->destroy_program != nullptr}};
  for (const auto& [name, is_set] : functions)
    refuse_unless(is_set, text("leaves out the function `{}`", name));
  return *plugin;
}

}  // namespace

const falconet_plugin* load(std::string_view path_or_name) {
  if (is_plugin_path(path_or_name))
    return &checked_plugin(platform::SharedLibrary::at_path(path_from_utf8(path_or_name)));
  if (!is_valid_name(path_or_name)) return nullptr;
  for (const fs::path& folder : platform::folders_in_variable(path_variable)) {
    const fs::path file = folder / file_name_for(path_or_name);
    std::error_code error;
    if (fs::exists(file, error)) return &checked_plugin(platform::SharedLibrary::at_path(file));
  }
  const platform::SharedLibrary library(text("{}{}", library_prefix, path_or_name));
  return library.is_missing() ? nullptr : &checked_plugin(library);
}

std::string search_description(std::string_view name) {
  if (!is_valid_name(name)) return "";
  return text(", or put {} in a folder of {}", file_name_for(name), path_variable);
}

std::vector<std::string> installed_names() {
  std::set<std::string> names;
  const size_t start = file_name_for("").find(library_prefix) + library_prefix.size();
  for (const fs::path& folder : platform::folders_in_variable(path_variable)) {
    std::error_code error;
    for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
      const std::string stem = to_utf8(it->path().stem());
      const std::string name = stem.substr(std::min(start, stem.size()));
      if (is_valid_name(name) && it->path().filename() == file_name_for(name)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace falconet::plugin
