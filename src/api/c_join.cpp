// Implements join.h over join.hpp.

#include "api/c_support.hpp"
#include "falconet/join.h"

falconet_status falconet_model_join(const falconet_model* first, const falconet_model* second,
                                    const falconet_link* links, size_t link_count,
                                    falconet_model** joined) {
  using namespace falconet;
  return status_of([&] {
    *not_null(joined, "joined") = nullptr;
    std::map<std::string, std::string> names;
    for (size_t i = 0; i < link_count; ++i) {
      const falconet_link& link = not_null(links, "links")[i];
      names[not_null(link.input, "links.input")] = not_null(link.output, "links.output");
    }
    *joined = new falconet_model{
        join(not_null(first, "first")->model, not_null(second, "second")->model, names)};
  });
}
