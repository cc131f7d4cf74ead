// docs/reference/operators.md lists what the importers' tables hold. With FALCONET_UPDATE_DOCS set,
// this test rewrites those lists.

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <utility>

#include "formats/armnn/layer_table.hpp"
#include "formats/onnx/operators.hpp"
#include "formats/tflite/operator_table.hpp"

namespace falconet {
namespace {

constexpr const char* path = "docs/reference/operators.md";

template <class Names>
std::string paragraph_of(const Names& names) {
  constexpr size_t width = 100;
  std::string lines;
  std::string line = text("{} operators:", names.size());
  for (const auto& name : names) {
    const std::string word = text("`{}`{}", name, &name == &names.back() ? "." : ",");
    if (line.size() + word.size() >= width) lines += std::exchange(line, "") + "\n";
    line += (line.empty() ? "" : " ") + word;
  }
  return lines + line;
}

/// Each list is the paragraph that follows its marker.
template <class Names>
void renew(std::string& page, std::string_view list, const Names& names) {
  const std::string marker = text("<!-- generated: {} -->\n", list);
  const size_t found = page.find(marker);
  ASSERT_NE(found, std::string::npos) << path << " lacks the line " << marker;
  const size_t start = found + marker.size();
  page.replace(start, page.find("\n\n", start) - start, paragraph_of(names));
}

TEST(OperatorsPage, ListsWhatTheImportersHave) {
  std::stringstream stored;
  stored << std::ifstream(path).rdbuf();
  std::string page = stored.str();
  renew(page, "tflite", tflite::operator_names(false));
  renew(page, "tflite custom", tflite::operator_names(true));
  renew(page, "armnn", armnn::layer_names());
  for (const auto& [domain, names] : onnx::supported_operators()) {
    renew(page, domain.empty() ? "ai.onnx" : domain, names);
  }
  if (std::getenv("FALCONET_UPDATE_DOCS") != nullptr && !HasFailure()) {
    std::ofstream(path) << page;
    return;
  }
  EXPECT_EQ(stored.str(), page) << "Run this test with FALCONET_UPDATE_DOCS=1 to renew " << path;
}

}  // namespace
}  // namespace falconet
