// falconet_model_save, which a build without training leaves out.

#include "api/c_support.hpp"
#include "platform/paths.hpp"

using namespace falconet;

falconet_status falconet_model_save(const falconet_model* model, const char* path,
                                    const char* const* keys, const char* const* values,
                                    size_t count) {
  return status_of([&] {
    const std::vector<std::string> names = read_names(keys, count, "keys");
    const std::vector<std::string> texts = read_names(values, count, "values");
    std::map<std::string, std::string> metadata;
    for (size_t i = 0; i < count; ++i) metadata[names[i]] = texts[i];
    not_null(model, "model")->model.save(path_from_utf8(not_null(path, "path")), metadata);
  });
}
