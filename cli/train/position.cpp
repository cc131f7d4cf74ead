#include "train/position.hpp"

#include <iomanip>
#include <limits>

#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view signature = "falconet train ";
constexpr int format_version = 1;

}  // namespace

void RunningMetrics::add(const Metrics& metrics, double weight, int64_t samples) {
  loss += metrics.loss * weight;
  loss_weight += weight;
  if (!metrics.accuracy) return;
  correct += *metrics.accuracy * static_cast<double>(samples);
  predictions += static_cast<double>(samples);
}

Metrics RunningMetrics::mean() const {
  return {loss_weight > 0 ? loss / loss_weight : 0,
          predictions > 0 ? std::optional(correct / predictions) : std::nullopt};
}

std::string TrainingPosition::to_text() const {
  return concat(std::setprecision(std::numeric_limits<double>::max_digits10), signature,
                format_version, '\n', fingerprint, '\n', epoch, ' ', batches, ' ', running.loss,
                ' ', running.loss_weight, ' ', running.correct, ' ', running.predictions, ' ',
                seconds, '\n', history);
}

TrainingPosition TrainingPosition::from_text(const std::string& text, const std::string& source) {
  if (!text.starts_with(signature)) {
    fail(source, " was saved by a program of its own, so `falconet train` can't resume it");
  }
  std::istringstream stream(text.substr(signature.size()));
  int version = 0;
  stream >> version >> std::ws;
  if (version != format_version) fail(source, " is from a newer Falconet: resume it with that");
  TrainingPosition position;
  RunningMetrics& running = position.running;
  std::getline(stream, position.fingerprint);
  stream >> position.epoch >> position.batches >> running.loss >> running.loss_weight >>
      running.correct >> running.predictions >> position.seconds;
  if (!stream.ignore() || position.epoch < 1 || position.batches < 0) fail(source, " is damaged");
  std::getline(stream, position.history, '\0');
  return position;
}

}  // namespace falconet::cli
