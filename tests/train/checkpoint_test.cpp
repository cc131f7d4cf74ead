// Checkpoints that have been altered and given a valid checksum again, which only C++ can compute.

#include <gmock/gmock.h>

#include <fstream>

#include "falconet/trainer.hpp"
#include "platform/process.hpp"
#include "support/errors.hpp"
#include "train/checkpoint_formats.hpp"

namespace falconet {
namespace {

class AlteredCheckpoint : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  static std::string contents_of(const std::filesystem::path& file) {
    const Bytes bytes = Bytes::read_file(file);
    return {bytes.as<char>(), bytes.size()};
  }

  std::string load(Trainer& trainer, std::string_view file) const {
    std::ofstream(path, std::ios::binary) << file;
    return trainer.load(path);
  }

  /// Saves the trainer's checkpoint, alters it and loads it.
  std::string reload(Trainer& trainer,
                     const std::function<void(train::Safetensors&)>& alter) const {
    trainer.save(path, "place");
    const std::string file = contents_of(path);
    train::Safetensors contents = train::read_safetensors(file);
    alter(contents);
    contents.metadata["checksum"] = train::format2_checksum(contents);
    return load(trainer, train::write_safetensors(contents));
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     text("falconet-checkpoint-{}", platform::process_id());
};

TEST_F(AlteredCheckpoint, Format1DoesNotDependOnTheImportersDigest) {
  std::string body = contents_of("tests/train/checkpoints/format1_mlp_adamw.checkpoint");
  body.resize(body.size() - 16);
  body.replace(16, 16, 16, 'x');
  Trainer trainer(make_mlp({8, 12, 3}), {.optimiser = "adamw", .accumulate = 2});
  EXPECT_EQ(load(trainer, body + train::format1_checksum(body)), "five steps");
  EXPECT_EQ(trainer.steps(), 5);
}

TEST_F(AlteredCheckpoint, Format2SurvivesAnImporterThatChangesTheConstants) {
  Trainer trainer(Model("examples/fashion/model.onnx"), {.classes = 2});
  EXPECT_EQ(reload(trainer, [](auto& file) { file.metadata["model_frozen"] = "other"; }), "place");
}

TEST_F(AlteredCheckpoint, AValidChecksumExcusesNothingElse) {
  using ::testing::HasSubstr;
  Trainer trainer(make_mlp({3, 2}));
  const auto refusal = [&](const std::function<void(train::Safetensors&)>& alter) {
    return testing::error_of([&] { reload(trainer, alter); });
  };
  const auto with_metadata = [&](const char* key, const char* value) {
    return refusal([&](train::Safetensors& file) { file.metadata[key] = value; });
  };
  EXPECT_THAT(with_metadata("steps", "-1"), HasSubstr("count of steps"));
  EXPECT_THAT(with_metadata("steps", "1x"), HasSubstr("no number"));
  EXPECT_THAT(with_metadata("accumulated_weight", "inf"), HasSubstr("count of steps"));
  EXPECT_THAT(with_metadata("progress", "%4"), HasSubstr("progress record"));
  EXPECT_THAT(with_metadata("model_frozen", ""), HasSubstr("other frozen weights"));
  EXPECT_THAT(refusal([](auto& file) { file.tensors["dense1.bias"].dtype = "I32"; }),
              HasSubstr("as I32"));
  EXPECT_THAT(refusal([](auto& file) { file.tensors["dense1.bias"].bytes.remove_suffix(4); }),
              HasSubstr("has 4 bytes, but needs 8"));
}

}  // namespace
}  // namespace falconet
