#include "train/optimiser.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise/elementwise.hpp"
#include "train/arguments.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {

using namespace ops;

Optimiser::Optimiser(const TrainerOptions& options)
    : options_(options),
      is_adamw_(choose("optimiser", options.optimiser, {"sgd", "adamw"}) == 1),
      schedule_(static_cast<Schedule>(
          choose("schedule", options.schedule, {"constant", "linear", "cosine"}))) {
  for (const auto& [name, number] : {std::pair{"learning_rate", options.learning_rate},
                                     {"weight_decay", options.weight_decay},
                                     {"clip_norm", options.clip_norm}}) {
    expect(number >= 0 && std::isfinite(number), "`{}` is {}, but must be finite and not negative",
           name, number);
  }
  for (const auto& [name, number] :
       {std::pair{"momentum", options.momentum}, {"beta2", options.beta2}}) {
    expect(number >= 0 && number < 1, "`{}` is {}, but must be at least 0 and below 1", name,
           number);
  }
  expect(options.epsilon > 0 && std::isfinite(options.epsilon),
         "`epsilon` is {}, but must be positive", options.epsilon);
  expect(options.accumulate >= 1, "`accumulate` is {}, but must be at least 1", options.accumulate);
  expect(options.warmup_steps >= 0, "`warmup_steps` is {}, but can't be negative",
         options.warmup_steps);
  expect(schedule_ == Schedule::constant || options.total_steps > options.warmup_steps,
         "the {} schedule needs `total_steps`, and more of them than the {} of warm-up, but has {}",
         options.schedule, options.warmup_steps, options.total_steps);
  if (is_adamw_) {
    moments_ = {"mean", "square"};
  } else if (options.momentum > 0) {
    moments_ = {"velocity"};
  }
}

double Optimiser::learning_rate(int64_t steps) const {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  const int64_t warmup = options_.warmup_steps;
  const double peak = options_.learning_rate;
  if (steps < warmup) return peak * ratio(steps + 1, warmup);
  if (schedule_ == Schedule::constant) return peak;
  const double done = std::min(ratio(steps - warmup, options_.total_steps - warmup), 1.0);
  return peak *
         (schedule_ == Schedule::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2);
}

OptimiserScalars<float> Optimiser::scalars(int64_t steps, int64_t updates, double share) const {
  const double rate = learning_rate(steps);
  const auto bias_correction = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(updates + 1));
  };
  return {static_cast<float>(is_adamw_ ? rate / bias_correction(options_.momentum) : rate),
          static_cast<float>(1 - rate * options_.weight_decay),
          static_cast<float>(1 / std::sqrt(bias_correction(options_.beta2))),
          static_cast<float>(share)};
}

Values Optimiser::clipped(Values gradients) const {
  if (options_.clip_norm == 0) return gradients;
  Value squares;
  for (const Value& g : gradients) squares = plus(squares, sum_to(g * g, {}));
  const Value norm = map(Scalar::sqrt, {squares});
  const Value factor = options_.clip_norm / clamp(norm, options_.clip_norm, HUGE_VAL);
  for (Value& g : gradients) g = g * factor;
  return gradients;
}

Values Optimiser::update(const Values& state, Value g,
                         const OptimiserScalars<Value>& numbers) const {
  const Value w = state[0];
  const double momentum = options_.momentum;
  if (is_adamw_) {
    const Value mean = state[1] * momentum + g * (1 - momentum);
    const Value square = state[2] * options_.beta2 + g * g * (1 - options_.beta2);
    const Value denominator = map(Scalar::sqrt, {square}) * numbers.correction + options_.epsilon;
    const Value decayed = options_.weight_decay > 0 ? w * numbers.decay : w;
    return {decayed - mean / denominator * numbers.rate, mean, square};
  }
  if (options_.weight_decay > 0) g = w * options_.weight_decay + g;
  if (moments_.empty()) return {w - g * numbers.rate};
  const Value velocity = state[1] * momentum - g * numbers.rate;
  return {w + velocity, velocity};
}

}  // namespace falconet::train
