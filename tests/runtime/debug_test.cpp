// `verify` and `profile` on backends with planted faults, and on a pretended device.

#include <cmath>

#include "ops/linear/contraction.hpp"
#include "runtime/debug/verify.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

using ::testing::IsEmpty;
using Kind = Finding::Kind;
using Names = std::vector<std::string>;

class FunctionKernel final : public Kernel {
 public:
  explicit FunctionKernel(std::function<void(const Buffers&)> work,
                          std::chrono::nanoseconds delay = {})
      : work_(std::move(work)), delay_(delay) {}
  void run(const Buffers& buffers, int64_t /*task*/) const override { work_(buffers); }
  /// Part i starts after 10 i ns, and takes i + 1 ns. In each run, all parts but one also take the
  /// delay.
  void run_timed(const Buffers& buffers, std::span<PartTime> times) const override {
    work_(buffers);
    for (int64_t i = 0; i < std::ssize(times); ++i) {
      times[i] = {std::chrono::nanoseconds(10 * i), std::chrono::nanoseconds(i + 1)};
      if (i != runs_ % std::ssize(times)) times[i].duration += delay_;
    }
    ++runs_;
  }

 private:
  std::function<void(const Buffers&)> work_;
  std::chrono::nanoseconds delay_;
  mutable int64_t runs_ = 0;
};

void run_tasks(const Step& step, const Buffers& buffers) {
  for (int64_t task = 0; task < step.tasks; ++task) step.kernel->run(buffers, task);
}

/// One step that does all of `steps`, with what passes between them in memory of its own.
Step as_one_step(std::vector<Step> steps, std::chrono::nanoseconds delay) {
  Step whole{.name = "partition", .outputs = steps.back().outputs};
  auto memory = std::make_shared<std::map<int, Bytes>>();
  std::vector<std::vector<int>> operands;
  for (const Step& step : steps) {
    whole.parts.push_back({step.name, step.origins, step.inputs, step.outputs});
    std::vector<int>& ids = operands.emplace_back();
    for (const Values* values : {&step.inputs, &step.outputs}) {
      for (const Value& value : *values) {
        ids.push_back(value ? value.id() : -1);
        if (!value || memory->contains(value.id())) continue;
        (*memory)[value.id()] = Bytes::allocate(value.type().byte_size());
        if (values == &step.inputs) whole.inputs.push_back(value);
      }
    }
  }
  std::vector<Bytes> uploads;
  for (const Value& input : whole.inputs) uploads.push_back((*memory)[input.id()]);
  const Bytes download = (*memory)[whole.outputs[0].id()];
  whole.kernel = std::make_unique<FunctionKernel>(
      [=, parts = std::make_shared<std::vector<Step>>(std::move(steps))](const Buffers& buffers) {
        for (size_t i = 0; i < uploads.size(); ++i) {
          std::memcpy(uploads[i].data(), buffers.inputs[i], uploads[i].size());
        }
        for (size_t i = 0; const Step& part : *parts) {
          std::vector<std::byte*> at;
          for (const int id : operands[i++]) at.push_back((*memory)[id].data());
          const Bytes scratch = Bytes::allocate(part.scratch_size);
          run_tasks(part, {at.data(), at.data() + part.inputs.size(), scratch.data()});
        }
        std::memcpy(buffers.outputs[0], download.data(), download.size());
      },
      delay);
  return whole;
}

struct Plant {
  std::string base = "cpu";
  /// A step that computes all of these layers adds `error` to one element.
  Names layers;
  double error = 0.05;
  bool is_device = false;
  /// By how much the device's clock shows its dispatches to be held up.
  std::chrono::nanoseconds delay{};
};

class Planted final : public Backend {
 public:
  explicit Planted(Plant plant) : plant_(std::move(plant)), base_(make_backend(plant_.base)) {}

  std::string_view name() const override { return "planted"; }
  std::optional<std::string> refusal(const Node& node) const override {
    return base_->refusal(node);
  }
  bool gains_from(Precision /*precision*/, const Node& /*contraction*/) const override {
    return true;
  }
  bool is_device() const override { return plant_.is_device; }
  std::optional<double> peak_flops() const override { return 1e12; }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    std::vector<Step> steps = base_->compile(partition, context);
    for (Step& step : steps) {
      const auto computes = [&](std::string_view layer) {
        return std::ranges::count(step.origins, layer) > 0;
      };
      if (!plant_.layers.empty() && std::ranges::all_of(plant_.layers, computes)) spoil(step);
    }
    if (!plant_.is_device) return steps;
    std::vector<Step> one;
    one.push_back(as_one_step(std::move(steps), plant_.delay));
    return one;
  }

 private:
  void spoil(Step& step) const {
    const auto sound = std::make_shared<Step>(
        Step{.kernel = std::move(step.kernel), .tasks = std::exchange(step.tasks, 1)});
    step.kernel = std::make_unique<FunctionKernel>(
        [sound, error = plant_.error, dtype = step.outputs[0].dtype()](const Buffers& buffers) {
          run_tasks(*sound, buffers);
          store_real(buffers.outputs[0], dtype, 7, load_real(buffers.outputs[0], dtype, 7) + error);
        });
  }

  Plant plant_;
  std::unique_ptr<Backend> base_;
};

Placement placement_of(const Plant& plant, bool uses_fp16 = false) {
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(std::make_unique<Planted>(plant));
  return Placement(std::move(backends), uses_fp16 ? Precision::fp16 : Precision::fp32);
}

Numbers waves(int64_t count, double size) {
  Numbers numbers;
  for (int i = 0; i < count; ++i) numbers.push_back(size * std::sin(i * i * 0.37));
  return numbers;
}

constexpr int64_t side = 5;
constexpr int64_t channels = 8;
const Shape image{1, side, side, channels};
const ElementType bytes{DType::int8, per_tensor(0.05F, 0)};

/// conv1, relu1, conv2, relu2, conv3, relu3, whose weights are as large as `sizes` says.
Model three_convolutions(const Numbers& sizes, const ElementType& element = {}) {
  RegionMaker maker;
  Slot x = maker.input();
  for (int i = 0; i < 3; ++i) {
    const Slot weights =
        maker.constant(waves(channels * channels, sizes[i]), {element, {channels, 1, 1, channels}});
    x = maker.apply(text("conv{}", i + 1), {x, weights}, [=](const Values& in) {
      ops::Conv op;
      op.window.resize(2);
      if (element.is_quantised()) op.output = element;
      return ops::conv(in[0], in[1], {}, op);
    });
    x = maker.apply(text("relu{}", i + 1), {x},
                    [](const Values& in) { return ops::clamp(in[0], 0, INFINITY); });
  }
  TensorInfo input{"x", element.dtype, image};
  if (element.is_quantised()) input.quantisation = *element.quantisation;
  return model_of(maker.finish({x}), {input});
}

const Numbers mild{0.5, 0.5, 0.5};

Verification verify_planted(const Plant& plant) {
  const Tensor x = tensor_of(waves(element_count(image), 1), DType::float32, image);
  return verify(three_convolutions(mild), {x}, {}, placement_of(plant));
}

/// "kind: layer layer" for each finding that isn't a warning.
Names faults_of(const Verification& verification) {
  Names faults;
  for (const Finding& finding : verification.findings) {
    if (finding.kind == Kind::saturated) continue;
    std::string& line = faults.emplace_back(finding.kind == Kind::mismatch   ? "mismatch:"
                                            : finding.kind == Kind::overflow ? "overflow:"
                                                                             : "nan:");
    for (const std::string& layer : finding.layers) line += " " + layer;
  }
  EXPECT_EQ(verification.passed, faults.empty());
  return faults;
}

TEST(Verify, NamesExactlyTheLayerOfAWrongKernel) {
  for (const bool is_device : {false, true}) {
    EXPECT_THAT(faults_of(verify_planted({.is_device = is_device})), IsEmpty());
    for (const std::string layer : {"conv1", "conv2", "relu2", "conv3"}) {
      const Verification verification = verify_planted({.layers = {layer}, .is_device = is_device});
      EXPECT_THAT(faults_of(verification), ElementsAre("mismatch: " + layer));
      EXPECT_EQ(verification.findings.at(0).backend, "planted");
      EXPECT_THAT(verification.findings.at(0).detail, HasSubstr("element 7 "));
      EXPECT_GT(verification.outputs.at(0).largest_error, 1e-3);
    }
  }
}

TEST(Verify, TellsRoundingFromASmallErrorAndFromNaN) {
  EXPECT_THAT(faults_of(verify_planted({.layers = {"conv2"}, .error = 2e-6})), IsEmpty());
  for (const double error : {2e-3, std::nan("")}) {
    EXPECT_THAT(faults_of(verify_planted({.layers = {"conv2"}, .error = error})),
                ElementsAre("mismatch: conv2"));
  }
}

TEST(Verify, BlamesAFaultOfFusionOnTheFusedLayersAlone) {
  for (const bool is_device : {false, true}) {
    EXPECT_THAT(faults_of(verify_planted({.layers = {"conv2", "relu2"}, .is_device = is_device})),
                ElementsAre("mismatch: conv2 relu2"));
  }
}

TEST(Verify, WantsTheSameBitsOfEightBitResults) {
  const Model model = three_convolutions({10, 10, 10}, bytes);
  const Tensor x = tensor_of(waves(element_count(image), 20), DType::int8, image);
  EXPECT_THAT(faults_of(verify(model, {x}, {}, placement_of({}))), IsEmpty());
  EXPECT_THAT(faults_of(verify(model, {x}, {}, placement_of({.layers = {"conv2"}, .error = 1}))),
              ElementsAre("mismatch: conv2"));
}

TEST(Verify, FindsOverflowWhichKeepingLayersInFloat32Cures) {
  const Model model = three_convolutions({300, 1000, 1e-3});
  const Tensor x = tensor_of(waves(element_count(image), 1), DType::float32, image);
  const auto check = [&](const Names& kept) {
    return verify(model, {x}, {.keep_fp32 = kept}, placement_of({.base = "reference"}, true));
  };
  EXPECT_THAT(faults_of(check({})), ElementsAre("overflow: conv2"));
  // The narrowing of the next layer's input is fused with the activation before it.
  EXPECT_THAT(faults_of(check({"conv2"})), ElementsAre("overflow: relu2 conv3"));
  const Verification cured = check({"conv2", "conv3"});
  EXPECT_THAT(faults_of(cured), IsEmpty());
  EXPECT_EQ(cured.precision, "fp16");
  // The first layer is still in halves.
  const OutputError& output = cured.outputs.at(0);
  EXPECT_GT(output.largest_error, 1e-5 * output.largest_magnitude);
  EXPECT_LT(output.largest_error, 1e-2 * output.largest_magnitude);
  EXPECT_THAT(error_of([&] { check({"conv22"}); }),
              HasSubstr("no layer named 'conv22'; the nearest names are: 'conv2'"));
}

TEST(Profile, ShowsADevicesDispatchesByItsOwnClock) {
  const Model model = three_convolutions(mild);
  Session session(model, {.threads = 1});
  // No name makes this backend, so it is put in afterwards, and the first plan is dropped.
  Placement planted = placement_of({.is_device = true});
  std::swap(session.impl().executor.placement, planted);
  session.impl().executor.plans = {};
  const Profile result = profile(session, {Tensor(DType::float32, image)}, 3);

  ASSERT_EQ(result.steps.size(), 4);
  EXPECT_EQ(result.steps[0].kernel, "transfers and waiting for planted");
  for (int i = 1; i <= 3; ++i) {
    const ProfileStep& step = result.steps[i];
    EXPECT_THAT(step.layers, ElementsAre(text("conv{}", i), text("relu{}", i)));
    EXPECT_EQ(step.backend, "planted");
    EXPECT_DOUBLE_EQ(step.seconds, i * 1e-9);
    EXPECT_EQ(step.flops, 2 * side * side * channels * channels);
    EXPECT_EQ(step.bytes, 4 * (2 * side * side * channels + channels * channels));
    EXPECT_EQ(step.peak_flops_per_second, 1e12);
    EXPECT_NEAR(result.timeline.at(i).start - result.timeline[0].start, (i - 1) * 1e-8, 1e-12);
  }
}

TEST(Profile, TakesEachStepsLeastTimeAndSaysThatTheMachineWasBusy) {
  Session session(three_convolutions(mild), {.threads = 1});
  Placement planted = placement_of({.is_device = true, .delay = std::chrono::seconds(1)});
  std::swap(session.impl().executor.placement, planted);
  session.impl().executor.plans = {};
  const Profile result = profile(session, {Tensor(DType::float32, image)}, 3);
  for (int i = 1; i <= 3; ++i) EXPECT_DOUBLE_EQ(result.steps.at(i).seconds, i * 1e-9);
  EXPECT_TRUE(result.was_busy);
  EXPECT_FALSE(profile(session, {Tensor(DType::float32, image)}, 1).was_busy);
}

}  // namespace
}  // namespace falconet::testing
