#include "train/display.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "message.hpp"
#include "platform/terminal.hpp"

namespace falconet::cli {
namespace {

constexpr double seconds_between_bars = 0.1;
constexpr double seconds_between_lines = 10;
constexpr int64_t bar_width = 20;

}  // namespace

Display::Display(int64_t epochs, int64_t batches_in_epoch, int64_t steps_left)
    : is_terminal_(platform::stderr_takes_escape_sequences()),
      epochs_(epochs),
      batches_in_epoch_(batches_in_epoch),
      steps_left_(steps_left) {}

void Display::update(int64_t epoch, int64_t batches, double loss) {
  ++steps_done_;
  --steps_left_;
  const double pause = !is_terminal_ ? seconds_between_lines : has_bar_ ? seconds_between_bars : 0;
  if (since_shown_.seconds() < pause) return;
  since_shown_.restart();

  const double left =
      since_start_.seconds() / static_cast<double>(steps_done_) * static_cast<double>(steps_left_);
  const std::string place = concat("epoch ", epoch, "/", epochs_);
  const std::string figures =
      concat(batches, "/", batches_in_epoch_, ", ", describe(Metrics{loss, {}}), ", ",
             describe_time(left), " left");
  if (!is_terminal_) {
    std::cerr << concat(place, ", step ", figures, '\n');
    return;
  }
  std::string bar(batches * bar_width / batches_in_epoch_, '#');
  bar.resize(bar_width, '.');
  // A line that wrapped couldn't be drawn over.
  const std::string line =
      concat(place, " [", bar, "] ", figures).substr(0, platform::terminal_width() - 1);
  std::cerr << concat('\r', line, "\x1b[K");
  has_bar_ = true;
}

void Display::clear() {
  if (has_bar_) std::cerr << "\r\x1b[K";
  has_bar_ = false;
}

std::string describe(const Metrics& metrics) {
  const std::string loss = concat("loss ", std::showpoint, std::setprecision(4), metrics.loss);
  if (!metrics.accuracy) return loss;
  return concat(loss, ", accuracy ", std::fixed, std::setprecision(2), *metrics.accuracy * 100,
                "%");
}

std::string describe_time(double seconds) {
  const auto whole = std::llround(std::min(seconds, 1e12));
  if (whole < 60) return concat(whole, " s");
  if (whole < 3600) return concat(whole / 60, " min ", whole % 60, " s");
  return concat(whole / 3600, " h ", whole % 3600 / 60, " min");
}

}  // namespace falconet::cli
